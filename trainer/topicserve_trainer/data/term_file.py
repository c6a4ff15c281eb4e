"""Each document's terms, in a memory-mapped file that is read a few rows at a time."""

import zlib
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary
from topicserve_core.io.arrays import Array, Ints, Mask, Spill, read_arrays, write_arrays
from topicserve_trainer.data.tokenization import TokenBlock

_BY_TERM = {"term_ids": "i4", "values": "f4", "counts": "u2"}
_BY_DOCUMENT = {"sizes": "i4", "unknown_sizes": "i4", "usable": "?"}
# "unknown" has a hash of each word outside the vocabulary, for a fine-tune that learns the word.
_DTYPES = _BY_TERM | _BY_DOCUMENT | {"unknown": "u4"}
_RUNS_PER_MAPPING = 128
_ENTRIES_PER_MAPPING = 4_000_000


def count_terms(vocabulary: Vocabulary, block: TokenBlock) -> dict[str, Array]:
    """A block's share of the file."""
    sequences = block.word_ids(vocabulary)
    unknown = np.flatnonzero(sequences.ids == UNKNOWN)
    features, counts = vocabulary.features_and_counts(sequences)
    arrays = {
        "unknown": _hashes(map(block.words.__getitem__, block.documents.ids[unknown].tolist())),
        "unknown_sizes": np.diff(unknown.searchsorted(sequences.offsets)),
        "term_ids": stable_ids(features.term_ids, vocabulary),
        "values": features.values,
        "counts": np.minimum(counts.values, 2**16 - 1),
        "sizes": np.diff(features.offsets),
        "usable": vocabulary.known_share(sequences) > 0,
    }
    return {name: array.astype(_DTYPES[name], copy=False) for name, array in arrays.items()}


def stable_ids(term_ids: Ints, vocabulary: Vocabulary) -> Ints:
    """Phrases count back from the end, so that new words change no id and versions share bytes."""
    return np.where(term_ids < len(vocabulary.words), term_ids, term_ids - len(vocabulary))


def _hashes(words: Iterable[str]) -> Ints:
    return np.fromiter((zlib.crc32(word.encode()) for word in words), np.uint32)


class TermFile:
    """A mapped page counts as the process's memory once it is read, so no mapping is kept."""

    def __init__(self, path: Path, term_count: int) -> None:
        self._path, self._term_count = path, term_count
        arrays = read_arrays(path)
        # Document i has the entries offsets[i]:offsets[i + 1].
        self.offsets: Ints = np.append(0, arrays["sizes"].cumsum(dtype=np.int64))
        self.unknown_offsets: Ints = np.append(0, arrays["unknown_sizes"].cumsum(dtype=np.int64))
        # The documents that have a known word.
        self.usable: Mask = arrays["usable"].copy()

    @staticmethod
    def write(path: Path, blocks: Iterable[dict[str, Array]]) -> None:
        with ExitStack() as stack:
            spills = {
                name: stack.enter_context(closing(Spill(path.parent, dtype)))
                for name, dtype in _DTYPES.items()
            }
            for block in blocks:
                for name, spill in spills.items():
                    spill.append(block[name])
            write_arrays(path, spills)

    def block(self, start: int, stop: int) -> dict[str, Array]:
        """These rows, as `write` takes them."""
        spans = dict.fromkeys(_BY_TERM, self.offsets[[start, stop]])
        spans |= dict.fromkeys(_BY_DOCUMENT, np.array([start, stop]))
        spans["unknown"] = self.unknown_offsets[[start, stop]]
        return {name: array[slice(*spans[name])] for name, array in read_arrays(self._path).items()}

    def holding_unknown(self, words: Iterable[str]) -> Ints:
        """The rows that hold any of these words from outside the vocabulary, and rarely others."""
        found = np.flatnonzero(np.isin(read_arrays(self._path)["unknown"], _hashes(words)))
        return np.unique(self.unknown_offsets.searchsorted(found, side="right") - 1)

    def frequencies(self) -> Ints:
        """[terms]: how many documents hold each."""
        totals = np.zeros(self._term_count, int)
        for start in range(0, self.offsets[-1], _ENTRIES_PER_MAPPING):
            ids = read_arrays(self._path)["term_ids"][start : start + _ENTRIES_PER_MAPPING]
            totals += np.bincount(ids % self._term_count, minlength=self._term_count)
        return totals

    def features(self, rows: Ints) -> csr_array:
        """[rows, terms]: what the encoder reads."""
        return self._read("values", rows)

    def counts(self, rows: Ints) -> csr_array:
        """[rows, terms]: how often each term occurs."""
        return self._read("counts", rows)

    def _read(self, name: str, rows: Ints) -> csr_array:
        starts, ends = self.offsets[rows], self.offsets[rows + 1]
        offsets = np.append(0, (ends - starts).cumsum())
        values, ids = np.empty(offsets[-1], np.float32), np.empty(offsets[-1], np.int32)
        # Rows that follow one another in the file are copied together.
        breaks = [*np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist(), len(rows)]
        for number, (first, last) in enumerate(pairwise(breaks)):
            if number % _RUNS_PER_MAPPING == 0:
                arrays = read_arrays(self._path)
            source = slice(starts[first], ends[last - 1])
            target = slice(offsets[first], offsets[last])
            values[target], ids[target] = arrays[name][source], arrays["term_ids"][source]
        ids += (ids < 0) * np.int32(self._term_count)
        # In 32 bits, which halves the memory and speeds every product.
        return csr_array((values, ids, offsets.astype(np.int32)), (len(rows), self._term_count))
