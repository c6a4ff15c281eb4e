"""Chooses a model's vocabulary from its training documents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import (
    UNKNOWN,
    Vocabulary,
    Weighting,
    WordSequences,
    following_words,
    is_wordlike,
    phrase_key,
)
from topicserve_core.arrays import Floats, Ints, Mask
from topicserve_core.errors import InvalidInput
from topicserve_trainer.tokenized import TokenizedCorpus, select

_COMMON_CHUNKS = 200_000
_COMMON_CHUNK_WORDS = 6
# In a corpus this small, even a word that occurs once is worth knowing.
_SMALL_CORPUS = 2_000
# Keeps the encoder near 128 MB however many outputs a term has.
_TABLE_CELLS = 32_000_000


@dataclass(frozen=True)
class TermSettings:
    # The encoder's wide vocabulary.
    min_documents: int = 2
    max_words: int = 150_000
    max_phrases: int = 150_000
    max_phrase_length: int = 2
    phrase_weight: float = 0.5
    lead_boost: float = 2.0
    lead_span: float = 15.0
    # How much a word also trains a row that it shares with the other words of its stem.
    stem_weight: float = 0.5
    # The same for the rows of its character 4-grams. It fades to nothing in a large vocabulary.
    gram_weight: float = 0.0
    # The narrow vocabulary that topics are shown in. None scales with the corpus.
    max_topic_words: int = 8_000
    topic_word_min_documents: int | None = None
    topic_word_max_share: float = 0.5
    topic_phrases: bool = False


def build_analyzer(
    corpus: TokenizedCorpus,
    tokenizer: Tokenizer,
    settings: TermSettings,
    *,
    training: Ints,
    corrections: Ints,
    keywords: Sequence[Sequence[str]],
    topic_count: int,
) -> tuple[Analyzer, WordSequences]:
    """The analyzer, and the whole corpus in its word ids.

    Only the `training` rows count. Every word of the `corrections` rows is kept however rare, and
    so is each of the `keywords` (given as its words) that occurs at all.
    """
    min_documents = settings.min_documents - (len(training) < _SMALL_CORPUS)
    term_limit = _TABLE_CELLS // topic_count
    seen = select(corpus.documents, training)
    seen_ids, frequencies = _document_frequencies(seen.ids, seen.documents())
    keyword_words = {word for keyword in keywords for word in keyword}
    required = [i for i, word in enumerate(corpus.words) if word in keyword_words]
    kept = _most_frequent(
        frequencies,
        min_documents,
        min(settings.max_words, term_limit // 2),
        np.isin(seen_ids, [*required, *select(corpus.documents, corrections).ids]),
    )
    # Frequent words first, so that their rows sit together in the processor's cache.
    kept = kept[np.argsort(-frequencies[kept], kind="stable")]
    words = [corpus.words[i] for i in seen_ids[kept].tolist()]
    if not any(map(is_wordlike, words)):
        raise InvalidInput("The documents have no words to learn from. Check their text field.")
    renumber = np.full(len(corpus.words), UNKNOWN, np.int32)
    renumber[seen_ids[kept]] = np.arange(len(kept))
    seen = WordSequences(renumber[seen.ids], seen.offsets)

    weighting = Weighting(
        lead_boost=settings.lead_boost,
        lead_span=settings.lead_span,
        unknown_weight=float(_idf(np.array(1), len(training))),
    )
    weights = _idf(frequencies[kept], len(training))
    vocabulary = Vocabulary(words, np.empty(0, np.int64), weights, weighting)
    phrase_limit = min(settings.max_phrases, term_limit - len(words))
    for length in range(2, max([settings.max_phrase_length, *map(len, keywords)]) + 1):
        keys, frequencies = _phrase_frequencies(vocabulary, seen, length)
        wanted = [keyword[:length] for keyword in keywords if len(keyword) >= length]
        firsts = np.array([vocabulary.find(phrase[:-1]) for phrase in wanted], int)
        lasts = np.array([vocabulary.find(phrase[-1:]) for phrase in wanted], int)
        # Each further word gets a quarter of the room.
        limit = phrase_limit // 4 ** (length - 2) if length <= settings.max_phrase_length else 0
        kept = _most_frequent(
            frequencies, settings.min_documents, limit, np.isin(keys, phrase_key(firsts, lasts))
        )
        if not len(kept):
            break
        weights = settings.phrase_weight * _idf(frequencies[kept], len(training))
        vocabulary = Vocabulary(
            words,
            np.concatenate([vocabulary.phrase_keys, keys[kept]]),
            np.concatenate([vocabulary.term_weights, weights]),
            weighting,
        )

    analyzer = Analyzer(tokenizer, vocabulary, *_common_chunks(corpus, renumber))
    return analyzer, WordSequences(renumber[corpus.documents.ids], corpus.documents.offsets)


def _idf(frequencies: Ints, document_count: int) -> Floats:
    idf: Floats = 1 + np.log((1 + document_count) / (1 + frequencies), dtype=np.float32)
    return idf


def _document_frequencies(ids: Ints, documents: Ints) -> tuple[Ints, Ints]:
    """The distinct ids, rising, and how many documents hold each."""
    stride = documents.max(initial=0) + 1
    pairs = np.sort(ids.astype(np.int64) * stride + documents)
    return np.unique(pairs[np.diff(pairs, prepend=-1) != 0] // stride, return_counts=True)


def _most_frequent(frequencies: Ints, least: int, limit: int, required: Mask) -> Ints:
    """Rising indexes of the `limit` most frequent, and of all where `required` is true."""
    eligible = np.flatnonzero(frequencies >= least)
    chosen = required.copy()
    chosen[eligible[np.argsort(-frequencies[eligible], kind="stable")[:limit]]] = True
    return np.flatnonzero(chosen)


def _phrase_frequencies(
    vocabulary: Vocabulary, sequences: WordSequences, length: int
) -> tuple[Ints, Ints]:
    """Every phrase that is a known term of length - 1 words and then a known word."""
    at, firsts = list(vocabulary.terms_by_length(sequences))[length - 2]
    lasts = following_words(sequences)[at + length - 2]
    known = lasts != UNKNOWN
    word_count = len(vocabulary.words)
    pairs, frequencies = _document_frequencies(
        (firsts * word_count + lasts)[known], sequences.documents()[at[known]]
    )
    return phrase_key(pairs // word_count, pairs % word_count), frequencies


def _common_chunks(corpus: TokenizedCorpus, renumber: Ints) -> tuple[list[str], WordSequences]:
    """Chunks to fill the cache with. None has an unknown word, so none adds to what is stored."""
    words = WordSequences(renumber[corpus.chunk_words.ids], corpus.chunk_words.offsets)
    counts = corpus.chunk_counts.copy()
    counts[words.documents()[words.ids == UNKNOWN]] = 0
    # In Chinese a chunk is a whole passage, and a bundle must not hold the documents' text.
    counts[np.diff(words.offsets) > _COMMON_CHUNK_WORDS] = 0
    rows = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _COMMON_CHUNKS)]
    chunks = list(corpus.chunks)
    return [chunks[row] for row in rows.tolist()], select(words, rows)
