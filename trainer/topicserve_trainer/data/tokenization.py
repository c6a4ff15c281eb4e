"""A corpus as word ids, before there is a vocabulary. It is split in parts, on any workers."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat
from typing import NamedTuple

import numpy as np

from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary, WordSequences
from topicserve_core.io.arrays import Ints
from topicserve_core.io.spool import Spool, batches
from topicserve_core.store.segments import StoredDocument
from topicserve_core.system.parallel import Mapper
from topicserve_trainer.data.frequencies import WordFrequencies, document_frequencies
from topicserve_trainer.progress import Progress

# The same on any machine, so that the number of workers cannot change a model.
_BYTES_PER_PART = 3_000_000
_REMEMBERED_CHUNKS = 600_000
_CACHED_CHUNKS = 400_000


class Part(NamedTuple):
    """Some documents in a row. Their word ids index `words`."""

    words: list[str]
    documents: WordSequences

    def word_ids(self, vocabulary: Vocabulary) -> WordSequences:
        return renumber(self.words, self.documents, vocabulary.word_ids)


@dataclass(frozen=True)
class TokenizedCorpus:
    parts: Sequence[Part]
    document_count: int
    # How many documents hold each word, in the order that the words first occur.
    frequencies: dict[str, int]
    corrected_words: set[str]
    # The chunks of the corpus's first parts: their words, joined by spaces, and their counts.
    chunks: dict[str, str]
    chunk_counts: dict[str, int]


class _Texts(NamedTuple):
    texts: list[str]
    corrections: Ints
    wants_chunks: bool


class _Split(NamedTuple):
    part: Part
    frequencies: list[int]
    corrected_words: list[str]
    chunks: dict[str, str]
    chunk_counts: list[int]


def tokenize(
    documents: Sequence[StoredDocument],
    tokenizer: Tokenizer,
    known_chunks: dict[str, str],
    keyword_words: Collection[str],
    mapper: Mapper,
    progress: Progress,
) -> TokenizedCorpus:
    """spaCy sees none of `known_chunks`. Keywords and corrections are counted however rare."""
    tally, corrected = WordFrequencies(), set[str]()
    chunks: dict[str, str] = {}
    chunk_counts: dict[str, int] = {}

    def tasks() -> Iterator[_Texts]:
        for batch in batches(documents, StoredDocument.size, _BYTES_PER_PART):
            corrections = np.flatnonzero([d.correction for d in batch])
            # Workers run ahead of the merge, so some send chunks that are no longer wanted.
            wanted = len(chunks) < _REMEMBERED_CHUNKS
            yield _Texts([d.text for d in batch], corrections, wanted)

    def merged() -> Iterator[Part]:
        done = 0
        for split in mapper(_Splitter(tokenizer, known_chunks), tasks()):
            corrected.update(split.corrected_words)
            tally.add(split.part.words, split.frequencies, (corrected, keyword_words))
            if len(chunks) < _REMEMBERED_CHUNKS:
                chunks.update(split.chunks)
                for chunk, uses in zip(split.chunks, split.chunk_counts, strict=True):
                    chunk_counts[chunk] = chunk_counts.get(chunk, 0) + uses
            done += len(split.part.documents.offsets) - 1
            progress("Analysing the text", done / len(documents))
            yield split.part

    parts = Spool(merged(), lambda part: part.documents.ids.nbytes + 64 * len(part.words))
    return TokenizedCorpus(parts, len(documents), tally.counts, corrected, chunks, chunk_counts)


class _Splitter:
    """Remembers the chunks of one part for the next."""

    def __init__(self, tokenizer: Tokenizer, known_chunks: dict[str, str]) -> None:
        self._tokenizer = tokenizer
        self._cache = known_chunks
        self._lasting = max(len(known_chunks), _CACHED_CHUNKS // 2)

    def __call__(self, task: _Texts) -> _Split:
        chunks, chunk_ids = encode_tokens(text.split() for text in task.texts)
        joined = self._words_of(chunks)
        words, chunk_words = encode_tokens(map(str.split, joined))
        expanded = select(chunk_words, chunk_ids.ids)
        ids = expanded.ids.astype(np.min_scalar_type(len(words)))
        documents = WordSequences(ids, expanded.offsets[chunk_ids.offsets])

        _, frequencies = document_frequencies(documents.ids, documents.documents())
        corrected = [words[i] for i in np.unique(select(documents, task.corrections).ids).tolist()]
        # A longer chunk seldom comes again, and in Chinese it is a whole passage.
        longest = self._tokenizer.rules.max_chunk_length
        wanted = [len(chunk) <= longest for chunk in chunks] if task.wants_chunks else []
        return _Split(
            Part(words, documents),
            frequencies.tolist(),
            corrected,
            dict(compress(zip(chunks, joined, strict=True), wanted)),
            list(compress(np.bincount(chunk_ids.ids).tolist(), wanted)),
        )

    def _words_of(self, chunks: list[str]) -> list[str]:
        cache, longest = self._cache, self._tokenizer.rules.max_chunk_length
        new = [chunk for chunk in chunks if chunk not in cache]
        cache.update(zip(new, map(" ".join, self._tokenizer.split(new)), strict=True))
        joined = list(map(cache.__getitem__, chunks))
        for chunk in new:
            if len(chunk) > longest:
                del cache[chunk]
        if len(cache) > self._lasting + _CACHED_CHUNKS // 2:
            # The newest go, since common chunks are met early.
            for _ in range(len(cache) - self._lasting):
                cache.popitem()
        return joined


def select(sequences: WordSequences, rows: Ints) -> WordSequences:
    """The sequences at these rows, in this order."""
    lengths = np.diff(sequences.offsets)[rows]
    offsets = np.concatenate([[0], lengths.cumsum()])
    source = np.arange(offsets[-1]) + (sequences.offsets[rows] - offsets[:-1]).repeat(lengths)
    return WordSequences(sequences.ids[source], offsets)


def encode_tokens(sequences: Iterable[list[str]]) -> tuple[list[str], WordSequences]:
    """The distinct strings, and the sequences as indexes into them."""
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    ids, offsets = array("i"), [0]
    for sequence in sequences:
        ids.extend(map(numbers.__getitem__, sequence))
        offsets.append(len(ids))
    return list(numbers), WordSequences(np.array(ids, np.int32), np.array(offsets))


def renumber(words: list[str], sequences: WordSequences, ids: Mapping[str, int]) -> WordSequences:
    """From indexes into `words` to these words' `ids`, or UNKNOWN."""
    new = np.fromiter(map(ids.get, words, repeat(UNKNOWN)), np.int32, len(words))
    return WordSequences(new[sequences.ids], sequences.offsets)
