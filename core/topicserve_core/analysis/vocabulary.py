"""A model's terms, and how a sequence of words becomes weighted terms."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.analysis.key_index import KeyIndex
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.record import Record

UNKNOWN = -1

# An occurrence is one sortable integer: its document, then its term, then its position.
_POSITION_BITS = 8
_TERM_BITS = 26
_LAST_POSITION = 2**_POSITION_BITS - 1


class WordSequences(NamedTuple):
    """The word ids of several documents, end to end. Document i is offsets[i]:offsets[i + 1]."""

    ids: Ints
    offsets: Ints

    def documents(self) -> Ints:
        """The document that each word is in."""
        return np.arange(len(self.offsets) - 1).repeat(self.offsets[1:] - self.offsets[:-1])


class Features(NamedTuple):
    """The distinct terms of several documents and their values, laid out as in a CSR matrix."""

    values: Floats
    term_ids: Ints
    offsets: Ints

    @classmethod
    def of(cls, matrix: csr_array) -> "Features":
        return cls(matrix.data, matrix.indices, matrix.indptr)

    def matrix(self, term_count: int) -> csr_array:
        return csr_array(tuple(self), shape=(len(self.offsets) - 1, term_count))


class Weighting(Record):
    """A term's value is (1 + log count) * its weight, and each document has unit length.

    A word at position p counts 1 + lead_boost * exp(-p / lead_span) times, since titles and
    opening words say the most. Each unknown word adds `unknown_weight` to the length that is
    divided out, so a text of mostly unknown words is weak evidence.
    """

    lead_boost: float
    lead_span: float
    unknown_weight: float


def phrase_key(first: Ints, last_word: Ints) -> Ints:
    """One integer for a phrase: the term that it starts with, and its last word."""
    return first.astype(np.int64) << _TERM_BITS | last_word


def split_phrase_key(key: Ints) -> tuple[Ints, Ints]:
    return key >> _TERM_BITS, key & 2**_TERM_BITS - 1


class Vocabulary:
    """Terms are numbered with the words first, and then the phrases in the order of their keys.

    `term_weights` has one value a term.
    """

    def __init__(
        self, words: list[str], phrase_keys: Ints, term_weights: Floats, weighting: Weighting
    ) -> None:
        self.words = words
        self.phrase_keys = phrase_keys
        self._phrases = KeyIndex(phrase_keys)
        self.term_weights = term_weights
        self.weighting = weighting
        # Whether Chinese and Japanese words are overlapping bigrams. Its analyzer knows.
        self.of_bigrams = False
        self.word_ids = dict(zip(words, range(len(words)), strict=True))
        self.is_wordlike = np.fromiter(map(is_wordlike, words), bool, len(words))
        positions = np.arange(_LAST_POSITION + 1)
        self._position_counts = 1 + weighting.lead_boost * np.exp(-positions / weighting.lead_span)
        # Most words and phrases start no longer phrase, and need no search.
        self._starts_phrase = np.zeros(len(self) + 1, bool)  # The last entry is for UNKNOWN.
        self._starts_phrase[split_phrase_key(phrase_keys)[0]] = True

    def __len__(self) -> int:
        return len(self.words) + len(self.phrase_keys)

    def term(self, term_id: int) -> str:
        """A term as text, with one space between the words of a phrase."""
        if term_id < len(self.words):
            return self.words[term_id]
        first, last = divmod(int(self.phrase_keys[term_id - len(self.words)]), 2**_TERM_BITS)
        return self._join(self.term(first), self.words[last])

    @cached_property
    def terms(self) -> list[str]:
        terms = list(self.words)
        firsts, lasts = split_phrase_key(self.phrase_keys)
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
            terms.append(self._join(terms[first], terms[last]))
        return terms

    def _join(self, start: str, word: str) -> str:
        overlaps = self.of_bigrams and len(word) == 2 and start[-1] == word[0] >= "\u3000"
        return start + word[1] if overlaps else f"{start} {word}"

    def words_of(self, term: str) -> list[str]:
        """The words of a term that is written as `term` writes it."""
        words: list[str] = []
        for part in term.split(" "):
            joined = self.of_bigrams and part[0] >= "\u3000" and part not in self.word_ids
            words += map("".join, pairwise(part)) if joined else [part]
        return words

    def find(self, words: Sequence[str]) -> int:
        """The id of the term made of these words, or UNKNOWN."""
        ids = np.array([self.word_ids.get(word, UNKNOWN) for word in words], dtype=np.int64)
        levels = list(self.terms_by_length(WordSequences(ids, np.array([0, len(ids)]))))
        whole = levels[len(ids) - 1][1] if len(levels) >= len(ids) else ids[:0]
        return int(whole[0]) if len(whole) else UNKNOWN

    def counts(self, sequences: WordSequences) -> Features:
        """How often each term occurs, wherever it stands."""
        return self.features_and_counts(sequences)[1]

    def features_and_counts(self, sequences: WordSequences) -> tuple[Features, Features]:
        """Both, for the cost of one. They have the same entries."""
        weighted, firsts, total = self._count(sequences)
        counts = np.diff(firsts, append=total).astype(np.float32)
        return self._weigh(sequences, weighted), weighted._replace(values=counts)

    def features(self, sequences: WordSequences) -> Features:
        """The encoder's input."""
        return self._weigh(sequences, self._count(sequences)[0])

    def _weigh(self, sequences: WordSequences, weighted: Features) -> Features:
        counts, term_ids, offsets = weighted
        size = len(offsets) - 1
        documents = np.arange(size).repeat(offsets[1:] - offsets[:-1])
        values = (1 + np.log(counts)) * self.term_weights[term_ids]
        unknown = _count_per_document(sequences.ids == UNKNOWN, sequences.offsets)
        squares = np.bincount(documents, values * values, size)
        lengths = np.sqrt(squares + unknown * self.weighting.unknown_weight**2)
        return Features((values / lengths[documents]).astype(np.float32), term_ids, offsets)

    def _count(self, sequences: WordSequences) -> tuple[Features, Ints, int]:
        """Counts weighted by position, each entry's first occurrence, and how many occur."""
        documents = sequences.documents()
        positions = np.arange(len(documents)) - sequences.offsets[documents]
        places = documents << _TERM_BITS + _POSITION_BITS | np.minimum(positions, _LAST_POSITION)
        occurrences = np.concatenate(
            [places[at] | ids << _POSITION_BITS for at, ids in self.terms_by_length(sequences)]
        )
        occurrences.sort()
        pairs = occurrences >> _POSITION_BITS
        is_first = np.ones(len(pairs), bool)
        is_first[1:] = pairs[1:] != pairs[:-1]
        firsts = is_first.nonzero()[0]
        counts = np.add.reduceat(self._position_counts[occurrences & _LAST_POSITION], firsts)
        pairs = pairs[firsts]
        offsets = pairs.searchsorted(np.arange(len(sequences.offsets)) << _TERM_BITS)
        return Features(counts, pairs & 2**_TERM_BITS - 1, offsets), firsts, len(occurrences)

    def terms_by_length(self, sequences: WordSequences) -> Iterator[tuple[Ints, Ints]]:
        """Where each term starts and its id: for words, then two-word phrases, and so on."""
        following = following_words(sequences)
        at = (sequences.ids != UNKNOWN).nonzero()[0]
        ids = sequences.ids[at].astype(np.int64)
        length = 0
        while True:
            yield at, ids
            extends = self._starts_phrase[ids].nonzero()[0]
            if not len(extends):
                return
            at = at[extends]
            keys = phrase_key(ids[extends], following[at + length])  # UNKNOWN makes a key of -1.
            hits, found = self._phrases.find(keys)
            at, ids = at[hits], found + len(self.words)
            length += 1

    def known_share(self, sequences: WordSequences) -> Floats:
        """The share of each document's words that are known. Known punctuation is left out."""
        unknown = sequences.ids == UNKNOWN
        known = _count_per_document(self.is_wordlike[sequences.ids] & ~unknown, sequences.offsets)
        total = known + _count_per_document(unknown, sequences.offsets)
        share: Floats = known / np.maximum(total, 1)
        return share


def is_wordlike(word: str) -> bool:
    """Whether it has a letter or a digit."""
    return word.isalnum() or any(map(str.isalnum, word))


def following_words(sequences: WordSequences) -> Ints:
    """The word after each word; UNKNOWN at the end of a document."""
    following = np.empty(len(sequences.ids) + 1, np.int32)
    following[:-1] = sequences.ids
    following[sequences.offsets] = UNKNOWN
    return following[1:]


def _count_per_document(flags: Mask, offsets: Ints) -> Ints:
    before = flags.nonzero()[0].searchsorted(offsets)
    return before[1:] - before[:-1]
