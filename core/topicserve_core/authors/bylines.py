"""Gather who wrote each document of a corpus, and number the authors."""

from array import array
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.authors.names import name_key


class Bylines:
    """Each spelling is held once, and each use of it takes four bytes."""

    def __init__(self) -> None:
        self._spellings: dict[str, int] = {}
        self._uses = array("i")
        self._starts = array("i", [0])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def add(self, names: Iterable[str]) -> bool:
        """Take the authors of the next document, if it has any."""
        known = self._spellings
        uses = [known.setdefault(n, len(known)) for n in names if n in known or name_key(n)]
        if uses:
            self._uses.extend(uses)
            self._starts.append(len(self._uses))
        return bool(uses)

    def numbered(self) -> tuple[list[str], csr_array]:
        """The authors by their commonest spellings, and [documents, authors].

        Those with the most documents come first, and then the order is alphabetical.
        """
        spellings, uses = list(self._spellings), np.asarray(self._uses)
        keys = np.array(list(map(name_key, spellings)), object)
        commonest_first = np.argsort(-np.bincount(uses), kind="stable").tolist()
        order = np.array(sorted(commonest_first, key=keys.__getitem__))
        keys = keys[order]
        is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
        authors = np.empty(len(order), np.int32)
        authors[order] = is_first.cumsum() - 1

        bylines = csr_array((np.ones(len(uses), bool), authors[uses], np.array(self._starts)))
        bylines.sum_duplicates()
        by_output = np.argsort(-np.bincount(bylines.indices), kind="stable")
        bylines = bylines[:, by_output]
        bylines.sort_indices()
        chosen = order[is_first][by_output].tolist()
        return [" ".join(spellings[spelling].split()) for spelling in chosen], bylines


def credit_of(bylines: csr_array) -> csr_array:
    """[authors, documents]: each one's part in a document, which goes by how many they have.

    The parts sum to 1, so a thousand names on one paper count for as much as one name.
    """
    credit = bylines.T.tocsr().astype(np.float32)
    counts = np.diff(credit.indptr)
    credit.data[:] = counts.repeat(counts) / (bylines @ counts)[credit.indices]
    return credit
