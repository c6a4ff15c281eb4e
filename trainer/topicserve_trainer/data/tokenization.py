"""A corpus as word ids, before there is a vocabulary. It is split in blocks, on any workers."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count, repeat
from typing import NamedTuple

import numpy as np

from topicserve_core.analysis.chunk_cache import ChunkCache
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary, WordSequences
from topicserve_core.io.arrays import Ints
from topicserve_core.io.spool import Spool, batches
from topicserve_core.store.segments import StoredDocument
from topicserve_core.system.parallel import Mapper
from topicserve_trainer.data.frequencies import WordFrequencies, document_frequencies
from topicserve_trainer.progress import Progress

# The same on any machine, so that the number of workers cannot change a model.
_BYTES_PER_BLOCK = 3_000_000
_MAX_SAVED_CHUNKS = 600_000
_CACHED_CHUNKS = 200_000


class TokenBlock(NamedTuple):
    """Some documents in a row. Their word ids index `words`."""

    words: list[str]
    documents: WordSequences

    def word_ids(self, vocabulary: Vocabulary) -> WordSequences:
        return renumber(self.words, self.documents, vocabulary.word_ids)


@dataclass(frozen=True)
class TokenizedCorpus:
    blocks: Sequence[TokenBlock]
    document_count: int
    # How many documents hold each word, in the order that the words first occur.
    frequencies: dict[str, int]
    corrected_words: set[str]
    # The chunks of the corpus's first blocks: their words, joined by spaces, and their counts.
    chunks: dict[str, str]
    chunk_counts: dict[str, int]


class _Texts(NamedTuple):
    texts: list[str]
    corrections: Ints
    wants_chunks: bool


class _Tokenized(NamedTuple):
    block: TokenBlock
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
    counter, corrected = WordFrequencies(), set[str]()
    chunks: dict[str, str] = {}
    chunk_counts: dict[str, int] = {}

    def tasks() -> Iterator[_Texts]:
        for batch in batches(documents, StoredDocument.size, _BYTES_PER_BLOCK):
            corrections = np.flatnonzero([d.correction for d in batch])
            # Workers run ahead of the merge, so some send chunks that are no longer wanted.
            wanted = len(chunks) < _MAX_SAVED_CHUNKS
            yield _Texts([d.text for d in batch], corrections, wanted)

    def merged() -> Iterator[TokenBlock]:
        done = 0
        for split in mapper(_BlockTokenizer(tokenizer, known_chunks), tasks()):
            corrected.update(split.corrected_words)
            counter.add(split.block.words, split.frequencies, (corrected, keyword_words))
            if len(chunks) < _MAX_SAVED_CHUNKS:
                chunks.update(split.chunks)
                for chunk, uses in zip(split.chunks, split.chunk_counts, strict=True):
                    chunk_counts[chunk] = chunk_counts.get(chunk, 0) + uses
            done += len(split.block.documents.offsets) - 1
            progress("Analysing the text", done / len(documents))
            yield split.block

    blocks = Spool(merged(), lambda block: block.documents.ids.nbytes + 64 * len(block.words))
    return TokenizedCorpus(blocks, len(documents), counter.counts, corrected, chunks, chunk_counts)


class _BlockTokenizer:
    """Tokenizes one block at a time, with a cache that lasts from block to block."""

    def __init__(self, tokenizer: Tokenizer, known_chunks: dict[str, str]) -> None:
        self._tokenizer, self._known_chunks = tokenizer, known_chunks

    def __call__(self, task: _Texts) -> _Tokenized:
        chunks, chunk_ids = encode_tokens(text.split() for text in task.texts)
        joined = self._words_of(chunks)
        words, chunk_words = encode_tokens(map(str.split, joined))
        expanded = select(chunk_words, chunk_ids.ids)
        ids = expanded.ids.astype(np.min_scalar_type(len(words)))
        documents = WordSequences(ids, expanded.offsets[chunk_ids.offsets])

        _, frequencies = document_frequencies(documents.ids, documents.documents())
        corrected = [words[i] for i in np.unique(select(documents, task.corrections).ids).tolist()]
        longest = self._tokenizer.rules.max_chunk_length
        wanted = [len(chunk) <= longest for chunk in chunks] if task.wants_chunks else []
        return _Tokenized(
            TokenBlock(words, documents),
            frequencies.tolist(),
            corrected,
            dict(compress(zip(chunks, joined, strict=True), wanted)),
            list(compress(np.bincount(chunk_ids.ids).tolist(), wanted)),
        )

    @cached_property
    def _cache(self) -> ChunkCache[str]:
        """Made in the worker, since a lock cannot be sent to one."""
        return ChunkCache(
            self._known_chunks.items(),
            lasting=max(len(self._known_chunks), _CACHED_CHUNKS),
            capacity=_CACHED_CHUNKS,
            max_length=self._tokenizer.rules.max_chunk_length,
        )

    def _words_of(self, chunks: list[str]) -> list[str]:
        cache = self._cache
        new = [chunk for chunk in chunks if chunk not in cache]
        found = dict(zip(new, map(" ".join, self._tokenizer.split(new)), strict=True))
        joined = [found[chunk] if chunk in found else cache[chunk] for chunk in chunks]
        cache.add(found)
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
