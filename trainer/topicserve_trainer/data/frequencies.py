"""Counts the documents that hold each word or phrase, in bounded memory.

A vocabulary grows for as long as its corpus does. A full counter evicts its rarest
entries, which count from zero if they come again. It keeps several times what a model can use.
"""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from topicserve_core.io.arrays import Ints, Mask

_MAX_WORDS = 2_000_000
_MAX_PHRASES = 8_000_000


def document_frequencies(ids: Ints, documents: Ints) -> tuple[Ints, Ints]:
    """The distinct ids, rising, and how many documents hold each."""
    stride = documents.max(initial=0) + 1
    pairs = np.sort(ids.astype(np.int64) * stride + documents)
    holders = pairs[np.diff(pairs, prepend=-1) != 0] // stride
    firsts = np.flatnonzero(np.diff(holders, prepend=-1))
    return holders[firsts], np.diff(firsts, append=len(holders))


def most_frequent(frequencies: Ints, minimum: int, limit: int, required: Mask) -> Ints:
    """Rising indexes of the `limit` most frequent, and of all where `required` is true."""
    eligible = np.flatnonzero(frequencies >= minimum)
    chosen = required.copy()
    chosen[eligible[np.argsort(-frequencies[eligible], kind="stable")[:limit]]] = True
    return np.flatnonzero(chosen)


class WordFrequencies:
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def add(self, words: list[str], counts: list[int], required: Sequence[Container[str]]) -> None:
        totals = self.counts
        for word, count in zip(words, counts, strict=True):
            totals[word] = totals.get(word, 0) + count
        if len(totals) > _MAX_WORDS:
            words, counts = list(totals), list(totals.values())
            needed = np.any([list(map(group.__contains__, words)) for group in required], axis=0)
            kept = most_frequent(np.array(counts), 1, _MAX_WORDS // 2, needed).tolist()
            self.counts = {words[i]: counts[i] for i in kept}


def count_phrases(blocks: Iterable[tuple[Ints, Ints]], required: Ints) -> tuple[Ints, Ints]:
    """Adds up each block's keys and their counts. The keys come out rising."""
    held: list[tuple[Ints, Ints]] = []
    for block in blocks:
        held.append(block)
        if sum(len(keys) for keys, _ in held) > _MAX_PHRASES:
            keys, counts = _add_up(held)
            kept = most_frequent(counts, 1, _MAX_PHRASES // 2, np.isin(keys, required))
            held = [(keys[kept], counts[kept])]
    return _add_up(held)


def _add_up(blocks: Sequence[tuple[Ints, Ints]]) -> tuple[Ints, Ints]:
    keys, counts = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
    order = keys.argsort(kind="stable")  # It merges the sorted runs.
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[firsts], np.add.reduceat(counts[order], firsts)
