"""Turns texts into word ids, calling spaCy only for chunks that it has not seen."""

import threading
from array import array
from collections.abc import Sequence
from itertools import accumulate, compress, pairwise, repeat
from operator import is_
from pathlib import Path
from typing import Any, Self

import numpy as np

from topicserve_core.analysis.tokenizer import Tokenizer, TokenizerRules
from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary, Weighting, WordSequences
from topicserve_core.arrays import read_arrays, write_arrays
from topicserve_core.record import Record

_DEFINITION_FILE = "analysis.json"
_ARRAYS_FILE = "analysis.safetensors"
_CACHED_CHUNKS = 200_000


class _Definition(Record):
    tokenizer: TokenizerRules
    weighting: Weighting
    words: list[str]
    common_chunks: list[str]


class Analyzer:
    """A tokenizer and a vocabulary. Safe to share between threads.

    spaCy splits each chunk without regard to its neighbours, so a map from chunk to word ids
    gives exactly spaCy's words. It starts with `common_chunks`, whose words are `common_words`,
    and holds up to `cache_size` more.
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
        # Ids are kept as bytes, so that joining a document's chunks is one C call.
        packed = common_words.ids.astype(np.int32).tobytes()
        spans = pairwise((common_words.offsets * 4).tolist())
        self._cache = {c: packed[a:b] for c, (a, b) in zip(common_chunks, spans, strict=True)}
        self._cache_limit = len(self._cache) + cache_size
        self._lock = threading.Lock()

    def word_ids(self, texts: Sequence[str]) -> WordSequences:
        chunks: list[str] = []
        ends = [0]
        for text in texts:
            chunks += text.split()
            ends.append(len(chunks))
        packed: list[Any] = list(map(self._cache.get, chunks))
        if misses := list(compress(range(len(packed)), map(is_, packed, repeat(None)))):
            found = self._learn(list({chunks[i] for i in misses}))
            for i in misses:
                packed[i] = found[chunks[i]]
        documents = [b"".join(packed[start:end]) for start, end in pairwise(ends)]
        offsets = np.array([0, *accumulate(map(len, documents))]) // 4
        return WordSequences(np.frombuffer(b"".join(documents), np.int32), offsets)

    def _learn(self, chunks: list[str]) -> dict[str, bytes]:
        word_id = self.vocabulary.word_ids.get
        found = {
            chunk: array("i", [word_id(word, UNKNOWN) for word in words]).tobytes()
            for chunk, words in zip(chunks, self.tokenizer.split(chunks), strict=True)
        }
        longest = self.tokenizer.rules.max_chunk_length
        with self._lock:
            self._cache.update(item for item in found.items() if len(item[0]) <= longest)
            if len(self._cache) > self._cache_limit:
                # The newest go first, so the common chunks stay.
                for _ in range(len(self._cache) - len(self._common_chunks)):
                    self._cache.popitem()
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
            Tokenizer(definition.tokenizer),
            Vocabulary(
                definition.words,
                arrays["phrase_keys"],
                arrays["term_weights"],
                definition.weighting,
            ),
            definition.common_chunks,
            WordSequences(arrays["common_word_ids"], arrays["common_word_offsets"]),
        )
