"""Turns texts into word ids, calling spaCy only for chunks that it has not seen."""

import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise, repeat
from operator import add
from pathlib import Path
from typing import Self

import numpy as np

from topicserve_core.analysis.chunk_cache import ChunkCache
from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary, Weighting, WordSequences
from topicserve_core.io.arrays import read_arrays, write_arrays
from topicserve_core.record import Record

_DEFINITION_FILE = "analysis.json"
_ARRAYS_FILE = "analysis.safetensors"
_CACHED_CHUNKS = 200_000
# No id ends in this byte, so no run of ids holds four of them.
_GAP = b"\x80" * 4


class _Definition(Record):
    tokenizer: TokenizerRules
    weighting: Weighting
    words: list[str]
    common_chunks: list[str]


class _Cache(ChunkCache[bytes]):
    """Chunks' word ids, as bytes, so that joining a document's is one C call.

    A chunk that is missing gives a gap, and joins this thread's `misses.chunks`.
    """

    misses = threading.local()

    def __missing__(self, chunk: str) -> bytes:
        self.misses.chunks.append(chunk)
        return _GAP


class Analyzer:
    """A tokenizer and a vocabulary. Safe to share between threads.

    Its cache starts with `common_chunks`, whose words are `common_words`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        vocabulary: Vocabulary,
        common_chunks: list[str],
        common_words: WordSequences,
        cache_size: int = _CACHED_CHUNKS,
    ) -> None:
        self.tokenizer = tokenizer
        self.vocabulary = vocabulary
        vocabulary.of_bigrams = bool(tokenizer.rules.bigram_characters)
        self._common_chunks = common_chunks
        self._common_words = common_words
        packed = common_words.ids.astype(np.int32).tobytes()
        self._cache = _Cache(
            _pack(common_chunks, packed, common_words.offsets.tolist()),
            lasting=len(common_chunks),
            capacity=cache_size,
            max_length=tokenizer.rules.max_chunk_length,
        )

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        """For a vocabulary that starts with this one's words."""
        return type(self)(self.tokenizer, vocabulary, self._common_chunks, self._common_words)

    def find(self, text: str) -> int:
        """The id of the term that this word or phrase is, or UNKNOWN."""
        return self.vocabulary.find(self.tokenizer.words(text))

    def word_ids(self, texts: Sequence[str]) -> WordSequences:
        misses: list[str] = []
        self._cache.misses.chunks = misses
        look_up = self._cache.__getitem__
        # A document at a time, so that its chunks are freed while they are in the CPU's cache.
        documents = [b"".join(map(look_up, text.split())) for text in texts]
        if misses:
            fillings = map(self._learn(list(set(misses))).__getitem__, misses)
            documents = [_fill_gaps(document, fillings) for document in documents]
        offsets = np.array([0, *accumulate(map(len, documents))]) // 4
        return WordSequences(np.frombuffer(b"".join(documents), np.int32), offsets)

    def _learn(self, chunks: list[str]) -> dict[str, bytes]:
        words = self.tokenizer.split(chunks)
        ids = map(self.vocabulary.word_ids.get, chain.from_iterable(words), repeat(UNKNOWN))
        found = dict(
            _pack(chunks, array("i", ids).tobytes(), accumulate(map(len, words), initial=0))
        )
        self._cache.add(found)
        return found

    def save(self, folder: Path) -> None:
        definition = _Definition(
            tokenizer=self.tokenizer.rules,
            weighting=self.vocabulary.weighting,
            words=self.vocabulary.words,
            common_chunks=self._common_chunks,
        )
        (folder / _DEFINITION_FILE).write_text(definition.model_dump_json(), encoding="utf-8")
        arrays = {
            "phrase_keys": self.vocabulary.phrase_keys,
            "term_weights": self.vocabulary.term_weights,
            "common_word_ids": self._common_words.ids,
            "common_word_offsets": self._common_words.offsets,
        }
        write_arrays(folder / _ARRAYS_FILE, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        definition = _Definition.model_validate_json((folder / _DEFINITION_FILE).read_bytes())
        arrays = read_arrays(folder / _ARRAYS_FILE)
        return cls(
            _shared_tokenizer(definition.tokenizer.model_dump_json()),
            Vocabulary(
                definition.words,
                arrays["phrase_keys"],
                arrays["term_weights"],
                definition.weighting,
            ),
            definition.common_chunks,
            WordSequences(arrays["common_word_ids"], arrays["common_word_offsets"]),
        )


@lru_cache(maxsize=8)
def _shared_tokenizer(rules: str) -> Tokenizer:
    """Building one holds the GIL for tens of milliseconds, and a model's versions have the same."""
    return Tokenizer(TokenizerRules.model_validate_json(rules))


def _pack(chunks: list[str], ids: bytes, offsets: Iterable[int]) -> Iterable[tuple[str, bytes]]:
    return zip(chunks, [ids[4 * a : 4 * b] for a, b in pairwise(offsets)], strict=True)


def _fill_gaps(document: bytes, fillings: Iterator[bytes]) -> bytes:
    *parts, last = document.split(_GAP)
    return b"".join(map(add, parts, fillings)) + last
