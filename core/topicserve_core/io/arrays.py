"""Named arrays in safetensors files, and the types that they go by."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_DTYPES = {
    "BOOL": "?",
    "U8": "u1",
    "U16": "<u2",
    "U32": "<u4",
    "U64": "<u8",
    "I8": "i1",
    "I16": "<i2",
    "I32": "<i4",
    "I64": "<i8",
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
}
_DTYPE_NAMES = {np.dtype(code): name for name, code in _DTYPES.items()}


class Spill:
    """An array that grows by rows in a nameless file, since it may not fit in memory.

    Close it when done. One thread at a time may use it.
    """

    def __init__(self, folder: Path, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self.dtype = np.dtype(dtype)
        self.shape = (0, *row_shape)
        self._row_size = math.prod(row_shape) * self.dtype.itemsize
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __len__(self) -> int:
        return self.shape[0]

    def append(self, rows: Array) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(_bytes(rows.astype(self.dtype, copy=False)))
        self.shape = (len(self) + len(rows), *self.shape[1:])

    def read(self, start: int, stop: int) -> Array:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self._file.seek(start * self._row_size)
        self._file.readinto(_bytes(rows))
        return rows

    def copy_to(self, file: BinaryIO) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, file, 2**20)

    def close(self) -> None:
        self._file.close()


def write_arrays(path: Path, arrays: Mapping[str, Array | Spill]) -> None:
    """One array at a time: safetensors' own writer needs them all in memory."""
    # The widest first, so that each is aligned.
    ordered = sorted(arrays.items(), key=lambda item: (-item[1].dtype.itemsize, item[0]))
    entries, end = {}, 0
    for name, array in ordered:
        start, end = end, end + math.prod(array.shape) * array.dtype.itemsize
        dtype = _DTYPE_NAMES[array.dtype]
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (start, end)}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _, array in ordered:
            if isinstance(array, Spill):
                array.copy_to(file)
            else:
                file.write(_bytes(array))


def read_arrays(path: Path) -> dict[str, Array]:
    """Map a file's arrays read-only, so that processes share them.

    safetensors' own loader copies. The arrays stay valid if the file is then deleted.
    """
    data = np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return {
        name: data[start:][slice(*entry["data_offsets"])]
        .view(_DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in json.loads(data[8:start].tobytes()).items()
    }


def _bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
