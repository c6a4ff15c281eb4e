"""The author index on disk: one file of arrays, all of which are used where they are mapped."""

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.authors.vectors import matrix_over
from topicserve_core.io.arrays import Array, Floats, Ints, Mask, Spill, read_arrays, write_arrays
from topicserve_core.store.migrate import upgrade_author_arrays

FILE_NAME = "authors.safetensors"
_MATRIX_PARTS = ("data", "indices", "indptr")


class Strings:
    """A list of strings kept as UTF-8, so that opening a million of them costs nothing."""

    def __init__(self, data: Array, starts: Ints) -> None:
        self.data = data
        self.starts = starts
        # Indexing a memoryview is several times quicker than indexing an array.
        self._data, self._starts = data.data, starts.data

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        data, starts = bytearray(), array("q", [0])
        for string in strings:
            data += string.encode()
            starts.append(len(data))
        return cls(np.frombuffer(data, np.uint8), np.frombuffer(starts, np.int64))

    def __getitem__(self, index: int) -> str:
        return str(self._data[self._starts[index] : self._starts[index + 1]], "utf-8")


class SpilledMatrix(NamedTuple):
    """A csr_array that is written without being in memory."""

    data: Spill
    indices: Spill
    indptr: Ints
    shape: tuple[int, int]


@dataclass(frozen=True)
class AuthorTables:
    """Authors are numbered by falling document count. Documents with no author are left out."""

    names: Strings  # [authors]
    search_keys: Strings  # [authors], each between spaces
    ids: Ints  # [authors]
    id_order: Ints  # [authors], sorts `ids`
    loose_ids: Ints  # [authors]
    loose_id_order: Ints  # [authors], sorts `loose_ids`
    document_counts: Ints  # [authors]
    term_totals: Floats  # [authors], the sum of their rows of `document_terms`
    topic_norms: Floats  # [authors], the length of the sum of their rows of `document_topics`
    credit: csr_array  # [authors, documents], each document's column sums to 1
    bylines: csr_array  # [documents, authors], true where `credit` is not zero
    document_ids: Strings  # [documents]
    document_topics: Floats  # [documents, topics]
    document_terms: csr_array  # [documents, terms], rows of length 1
    postings: csr_array  # [terms, documents], the transpose of `document_terms`
    term_weights: Floats  # [terms], turns counts into rows of `document_terms`
    describable: Mask  # [terms], fit to show people
    rare_uses: Ints  # see rare_words.py
    common_terms: Ints  # [common terms], which `document_terms` leaves out; see style_features.py
    topic_usage: Floats  # [topics, common terms]
    document_styles: Ints  # [documents, common terms], times style_features.SCALE

    @classmethod
    def read(cls, folder: Path) -> Self:
        arrays = upgrade_author_arrays(read_arrays(folder / FILE_NAME))

        def value(name: str, kind: Any) -> Any:
            if kind is Strings:
                return Strings(arrays[f"{name}.data"], arrays[f"{name}.starts"])
            if kind is csr_array:
                data, indices, indptr = (arrays[f"{name}.{part}"] for part in _MATRIX_PARTS)
                return matrix_over(data, indices, indptr, arrays[f"{name}.shape"].item(1))
            return arrays[name]

        return cls(**{field.name: value(field.name, field.type) for field in fields(cls)})


def write_tables(folder: Path, tables: Mapping[str, Any]) -> None:
    """`tables` has a value for each field of AuthorTables. Large ones may be spilled."""
    arrays: dict[str, Array | Spill] = {}
    for name in (field.name for field in fields(AuthorTables)):
        if isinstance(value := tables[name], Strings):
            arrays |= {f"{name}.data": value.data, f"{name}.starts": value.starts}
        elif isinstance(value, csr_array | SpilledMatrix):
            arrays |= {f"{name}.{part}": getattr(value, part) for part in _MATRIX_PARTS}
            arrays[f"{name}.shape"] = np.array(value.shape, np.int64)
        else:
            arrays[name] = value
    write_arrays(folder / FILE_NAME, arrays)
