"""A file as its differences from a similar one, its base.

Each block is a zstd frame whose dictionary is the same stretch of the base, with a margin for rows
that were inserted or removed. So memory is bounded, whatever the file's size.
"""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

# These two are part of the format.
_BLOCK_BYTES = 4 * 2**20
_MARGIN_BYTES = 2**20
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(3, window_log=24, hash_log=20)
# Deltas grow as versions drift from their base. Past this share of the file, it is a new base.
_MAX_SHARE = 0.25


def encode(path: Path, base: Iterable[memoryview]) -> bytes | None:
    """None if it would not be much smaller than the file. If it is, all of `base` was read."""
    delta, limit, base = bytearray(), _MAX_SHARE * path.stat().st_size, iter(base)
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
        for block, dictionary in zip(blocks, _dictionaries(base), strict=False):
            dictionary.precompute_compress(compression_params=_PARAMETERS)
            compressor = zstandard.ZstdCompressor(
                dict_data=dictionary, compression_params=_PARAMETERS
            )
            frame = compressor.compress(block)
            delta += len(frame).to_bytes(4, "little") + frame
            if len(delta) > limit:
                return None
    for _ in base:
        pass
    return bytes(delta)


def decode(delta: bytes, base: Iterable[memoryview]) -> Iterator[memoryview]:
    """The file's content. Damage cuts it short or changes it, so check its checksum."""
    frames, dictionaries = io.BytesIO(delta), _dictionaries(iter(base))
    while size := int.from_bytes(frames.read(4), "little"):
        decompressor = zstandard.ZstdDecompressor(dict_data=next(dictionaries))
        try:
            yield memoryview(decompressor.stream_reader(frames.read(size)).read(_BLOCK_BYTES))
        except zstandard.ZstdError:
            return


def _dictionaries(base: Iterator[memoryview]) -> Iterator[zstandard.ZstdCompressionDict]:
    """One for each block, without end."""
    window, size = bytearray(_MARGIN_BYTES), _BLOCK_BYTES + 2 * _MARGIN_BYTES
    while True:
        while len(window) < size and (chunk := next(base, None)) is not None:
            window += chunk
        content = bytes(window[:size]).ljust(8)  # zstd's smallest dictionary.
        yield zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        del window[:_BLOCK_BYTES]
