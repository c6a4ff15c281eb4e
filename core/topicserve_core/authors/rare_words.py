"""Find the documents that share rare wording with a text: a method's name, a turn of phrase.

The vocabulary has no room for a word or a pair of words that only a few documents use, yet those
say the most about whose work a text continues. They are kept as hashes, with their case.
"""

import zlib
from array import array
from collections.abc import Sequence

import numpy as np

from topicserve_core.io.arrays import Floats, Ints, Mask

# Bounds the cost of a long text, and its advantage.
_MAX_CHARACTERS = 3000
_MAX_DOCUMENTS = 32
_RARITY_POWER = 0.8
_BLANK_PUNCTUATION = bytes.maketrans(b'.,;:()"?!', b" " * 9)
_PAIR_MULTIPLIER = 2654435761
_ROW_BITS = 32
_LAST_ROW = 2**_ROW_BITS - 1


def edges(count: int) -> Ints:
    """Where to cut sorted uses into `count` even ranges, with no hash in two."""
    return np.linspace(0, 2**32, count + 1)[1:-1].astype(np.uint64) << _ROW_BITS


def without_common(found: Ints, document_count: int) -> Ints:
    """Sorted: those of the uses whose word or pair few documents have."""
    found = np.sort(found)
    (firsts,) = _differs_from_last(found >> _ROW_BITS).nonzero()
    counts = np.diff(firsts, append=len(found))
    is_rare = counts <= max(_MAX_DOCUMENTS, document_count // 1000)
    rare: Ints = found[is_rare.repeat(counts)]
    return rare


def shared_wording(rare: Ints, texts: Sequence[str], document_count: int) -> Floats:
    """[documents]: how many rare uses each shares with the average text, the rarest counting 1."""
    hashes, repeats = np.unique(uses(texts) >> _ROW_BITS, return_counts=True)
    # Both bounds of a hash are searched in turn, so the second search hits the CPU cache.
    bounds = hashes[:, None] << _ROW_BITS | np.array([0, _LAST_ROW], np.uint64)
    starts, ends = rare.searchsorted(bounds).T
    counts = ends - starts
    places = np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)
    weights = repeats / len(texts) / np.maximum(counts, 1) ** _RARITY_POWER
    rows = (rare[places] & _LAST_ROW).astype(np.intp)
    return np.bincount(rows, weights.repeat(counts), document_count).astype(np.float32)


def uses(texts: Sequence[str], first_row: int = 0) -> Ints:
    """Sorted and distinct. A use is a word's or a pair's hash, and then the row of its text."""
    hashed, lengths = array("I"), []
    for text in texts:
        words = text[:_MAX_CHARACTERS].encode().translate(_BLANK_PUNCTUATION).split()
        hashed.extend(map(zlib.crc32, words))
        lengths.append(len(words))
    singles = np.asarray(hashed)
    rows = np.arange(first_row, first_row + len(texts), dtype=np.uint32).repeat(lengths)
    within = rows[:-1] == rows[1:]
    pairs = (singles[:-1] * _PAIR_MULTIPLIER + singles[1:])[within]
    found = np.concatenate([singles, pairs], dtype=np.uint64)
    found <<= _ROW_BITS
    found |= np.concatenate([rows, rows[1:][within]])
    found.sort()
    distinct: Ints = found[_differs_from_last(found)]
    return distinct


def _differs_from_last(values: Ints) -> Mask:
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs
