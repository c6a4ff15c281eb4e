"""Each document's terms, in a memory-mapped file that is read a few rows at a time."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.analysis.vocabulary import Vocabulary
from topicserve_core.arrays import Array, Ints, Mask, Spill, read_arrays, write_arrays
from topicserve_trainer.tokenized import Part, renumber

# The first three have an entry for each term of each document, and the others for each document.
_DTYPES = {"term_ids": "i4", "values": "f4", "counts": "u2", "sizes": "i4", "usable": "?"}
_RUNS_A_MAPPING = 128


def count_terms(vocabulary: Vocabulary, part: Part) -> dict[str, Array]:
    """A part's share of the file."""
    sequences = renumber(part.words, part.documents, vocabulary.word_ids)
    features = vocabulary.features(sequences)
    arrays = {
        "term_ids": features.term_ids,
        "values": features.values,
        "counts": np.minimum(vocabulary.counts(sequences).values, 2**16 - 1),
        "sizes": np.diff(features.offsets),
        "usable": vocabulary.known_share(sequences) > 0,
    }
    return {name: array.astype(_DTYPES[name], copy=False) for name, array in arrays.items()}


class TermFile:
    """A mapped page counts as the process's memory once it is read, so no mapping is kept."""

    def __init__(self, path: Path, term_count: int) -> None:
        self._path, self._term_count = path, term_count
        arrays = read_arrays(path)
        # Document i has the entries offsets[i]:offsets[i + 1].
        self.offsets: Ints = np.append(0, arrays["sizes"].cumsum(dtype=np.int64))
        # The documents that have a known word.
        self.usable: Mask = arrays["usable"].copy()

    @staticmethod
    def write(path: Path, parts: Iterable[dict[str, Array]]) -> None:
        with ExitStack() as stack:
            spills = {
                name: stack.enter_context(closing(Spill(path.parent, dtype)))
                for name, dtype in _DTYPES.items()
            }
            for part in parts:
                for name, spill in spills.items():
                    spill.append(part[name])
            write_arrays(path, spills)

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
            if number % _RUNS_A_MAPPING == 0:
                arrays = read_arrays(self._path)
            source = slice(starts[first], ends[last - 1])
            target = slice(offsets[first], offsets[last])
            values[target], ids[target] = arrays[name][source], arrays["term_ids"][source]
        # In 32 bits, which halves the memory and speeds every product.
        return csr_array((values, ids, offsets.astype(np.int32)), (len(rows), self._term_count))
