"""The analysed corpus. Memory holds a few dozen bytes of each document, and never its text."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.authors.names import author_id
from topicserve_core.io.arrays import Mask
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.data.analysis import Analysis
from topicserve_trainer.data.shards import Selection, plan_shards

# The author decoder learns from the first shard's commonest authors. Queries cover them all.
_DECODED_AUTHORS = 4_000
_CACHED_NAMES = 2**18
NO_FOLD = -1


class EncodedCorpus:
    """The documents and their terms stay on disk, and are read a shard at a time."""

    def __init__(
        self,
        documents: Sequence[StoredDocument],
        analysis: Analysis,
        labels: Sequence[str],
        needed: Sequence[int],
        random_seed: int,
    ) -> None:
        self.documents, self.analysis = documents, analysis
        self.terms = terms = analysis.terms
        self.variety = analysis.variety
        held_out, correction, self.is_enforced = np.zeros((3, len(documents)), bool)
        author_counts = np.zeros(len(documents), np.int32)
        # Each document's fold, or NO_FOLD.
        self.folds = np.full(len(documents), NO_FOLD, np.int8)

        def read_labels() -> Iterator[Sequence[str]]:
            for row, document in enumerate(documents):
                held_out[row], correction[row] = document.held_out, document.correction
                self.is_enforced[row] = document.enforced and bool(document.labels)
                author_counts[row] = len(document.authors)
                if document.fold is not None:
                    self.folds[row] = document.fold
                yield document.labels

        self.labels = indicator(read_labels(), labels)
        self.is_held_out: Mask = held_out
        self.is_training: Mask = terms.usable & ~held_out
        self.is_correction: Mask = correction
        self.has_authors = bool(author_counts.any())
        always = held_out | correction | (self.folds != NO_FOLD)
        self.shards = plan_shards(terms.offsets[-1], self.labels, always, needed, random_seed)

        identify = lru_cache(_CACHED_NAMES)(author_id)

        def authors(of: Iterable[StoredDocument]) -> Iterator[list[str]]:
            return ([] if d.held_out else list(map(identify, d.authors)) for d in of)

        self.author_ids: list[str] = []
        self.authors = csr_array((len(documents), 0), dtype=np.float32)
        if self.has_authors:
            first = authors(Selection(documents, np.sort(self.shards[0])))
            ranked = Counter(author for row in first for author in row)
            self.author_ids = [a for a, count in ranked.most_common(_DECODED_AUTHORS) if count > 1]
            self.authors = indicator(authors(documents), self.author_ids)
            self.authors.data /= author_counts.repeat(np.diff(self.authors.indptr))


def indicator(rows: Iterable[Sequence[str]], columns: Sequence[str]) -> csr_array:
    """[rows, columns], with 1 where a row holds the column's name. Other names are left out."""
    number = {name: column for column, name in enumerate(columns)}
    ids, offsets = array("i"), array("i", [0])
    for row in rows:
        ids.extend(sorted({number[name] for name in row if name in number}))
        offsets.append(len(ids))
    blocks = np.ones(len(ids), np.float32), np.array(ids), np.array(offsets)
    return csr_array(blocks, (len(offsets) - 1, len(columns)))
