"""Find the documents that share rare wording with a text: a method's name, a turn of phrase.

The vocabulary has no room for a word or a pair of words that only a few documents use, yet those
say the most about whose work a text continues. They are kept as hashes, with their case.
"""

import zlib
from array import array
from collections.abc import Sequence

import numpy as np

from topicserve_core.arrays import Floats, Ints, Mask

# Bounds the cost of a long text, and its advantage.
_MOST_CHARACTERS = 3000
_MOST_DOCUMENTS = 32
_RARITY_POWER = 0.8
_BLANK_PUNCTUATION = bytes.maketrans(b'.,;:()"?!', b" " * 9)
_PAIR_MULTIPLIER = 2654435761
_ROW_BITS = 32
_LAST_ROW = 2**_ROW_BITS - 1


def rare_uses(texts: Sequence[str]) -> Ints:
    """The uses of each word or pair that few of the texts have."""
    uses = _uses(texts)
    most = max(_MOST_DOCUMENTS, len(texts) // 1000)
    hashes = (uses >> _ROW_BITS).astype(np.uint32)
    # Sorted, so a hash is common if it is still the same `most` places on.
    common = hashes[most:][hashes[most:] == hashes[:-most]]
    common = common[_differs_from_last(common)]
    edges = np.zeros(len(uses) + 1, np.int8)
    edges[hashes.searchsorted(common)] += 1
    edges[hashes.searchsorted(common, side="right")] -= 1
    rare: Ints = uses[edges[:-1].cumsum(dtype=np.int8) == 0]
    return rare


def shared_wording(rare: Ints, texts: Sequence[str], document_count: int) -> Floats:
    """[documents]: how many rare uses each shares with the average text, the rarest counting 1."""
    hashes, repeats = np.unique(_uses(texts) >> _ROW_BITS, return_counts=True)
    starts = rare.searchsorted(hashes << _ROW_BITS)
    counts = rare.searchsorted(hashes << _ROW_BITS | _LAST_ROW) - starts
    places = np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)
    weights = repeats / len(texts) / np.maximum(counts, 1) ** _RARITY_POWER
    rows = (rare[places] & _LAST_ROW).astype(np.intp)
    return np.bincount(rows, weights.repeat(counts), document_count).astype(np.float32)


def _uses(texts: Sequence[str]) -> Ints:
    """Sorted and distinct. A use is a word's or a pair's hash, and then the row of its text."""
    hashed, lengths = array("I"), []
    for text in texts:
        words = text[:_MOST_CHARACTERS].encode().translate(_BLANK_PUNCTUATION).split()
        hashed.extend(map(zlib.crc32, words))
        lengths.append(len(words))
    singles = np.asarray(hashed)
    rows = np.arange(len(texts), dtype=np.uint32).repeat(lengths)
    within = rows[:-1] == rows[1:]
    pairs = (singles[:-1] * _PAIR_MULTIPLIER + singles[1:])[within]
    uses = np.concatenate([singles, pairs], dtype=np.uint64)
    uses <<= _ROW_BITS
    uses |= np.concatenate([rows, rows[1:][within]])
    uses.sort()
    distinct: Ints = uses[_differs_from_last(uses)]
    return distinct


def _differs_from_last(values: Ints) -> Mask:
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs
