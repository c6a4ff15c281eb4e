"""Chooses a model's vocabulary from its documents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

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
from topicserve_core.errors import InvalidInput
from topicserve_core.io.arrays import Floats, Ints
from topicserve_core.system.parallel import Mapper
from topicserve_trainer.data.frequencies import count_phrases, document_frequencies, most_frequent
from topicserve_trainer.data.tokenization import (
    TokenBlock,
    TokenizedCorpus,
    encode_tokens,
    renumber,
    select,
)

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
    keywords: Sequence[Sequence[str]],
    private: bool = False,
    topic_count: int,
    mapper: Mapper,
) -> Analyzer:
    """Each of the `keywords` (given as its words) is kept if it occurs at all.

    So is every word of a correction, unless the analyzer is to be `private`.
    """
    term_limit = _TABLE_CELLS // topic_count
    required = set().union(*keywords, () if private else corpus.corrected_words)
    floor = min_public_frequency(corpus.document_count) if private else 1
    seen = list(corpus.frequencies)
    frequencies = np.fromiter(corpus.frequencies.values(), int, len(seen))
    kept = most_frequent(
        frequencies,
        max(settings.min_documents - (corpus.document_count < _SMALL_CORPUS), floor),
        min(settings.max_words, term_limit // 2),
        np.fromiter(map(required.__contains__, seen), bool, len(seen)),
    )
    # Frequent words first, so that their rows sit together in the processor's cache.
    kept = kept[np.argsort(-frequencies[kept], kind="stable")]
    words = [seen[i] for i in kept.tolist()]
    if not any(map(is_wordlike, words)):
        raise InvalidInput("The documents have no words to learn from. Check their text field.")

    weighting = Weighting(
        lead_boost=settings.lead_boost,
        lead_span=settings.lead_span,
        unknown_weight=float(_idf(np.array(1), corpus.document_count)),
    )
    weights = _idf(frequencies[kept], corpus.document_count)
    vocabulary = Vocabulary(words, np.empty(0, np.int64), weights, weighting)
    phrase_limit = min(settings.max_phrases, term_limit - len(words))
    for length in range(2, max([settings.max_phrase_length, *map(len, keywords)]) + 1):
        wanted = [keyword[:length] for keyword in keywords if len(keyword) >= length]
        firsts = np.array([vocabulary.find(phrase[:-1]) for phrase in wanted], int)
        lasts = np.array([vocabulary.find(phrase[-1:]) for phrase in wanted], int)
        wanted_keys = phrase_key(firsts, lasts)
        counted = mapper(
            partial(_phrase_frequencies, vocabulary, length), corpus.blocks, in_numpy=True
        )
        keys, frequencies = count_phrases(counted, wanted_keys)
        # Each further word gets a quarter of the room.
        limit = phrase_limit // 4 ** (length - 2) if length <= settings.max_phrase_length else 0
        kept = most_frequent(
            frequencies, max(settings.min_documents, floor), limit, np.isin(keys, wanted_keys)
        )
        if not len(kept):
            break
        weights = settings.phrase_weight * _idf(frequencies[kept], corpus.document_count)
        vocabulary = Vocabulary(
            words,
            np.concatenate([vocabulary.phrase_keys, keys[kept]]),
            np.concatenate([vocabulary.term_weights, weights]),
            weighting,
        )
    return Analyzer(tokenizer, vocabulary, *_common_chunks(corpus, vocabulary, private))


def min_public_frequency(document_count: int) -> int:
    """A term in fewer documents may be personal, such as an address, and is shown to nobody."""
    return 1 if document_count < 6 else 2 if document_count < 20 else 3


def _idf(frequencies: Ints, document_count: int) -> Floats:
    idf: Floats = 1 + np.log((1 + document_count) / (1 + frequencies), dtype=np.float32)
    return idf


def _phrase_frequencies(
    vocabulary: Vocabulary, length: int, block: TokenBlock
) -> tuple[Ints, Ints]:
    """Every phrase that is a known term of length - 1 words and then a known word."""
    sequences = block.word_ids(vocabulary)
    shorter = list(vocabulary.terms_by_length(sequences))[length - 2 :]
    at, firsts = shorter[0] if shorter else (np.empty(0, int),) * 2
    lasts = following_words(sequences)[at + length - 2]
    known = lasts != UNKNOWN
    word_count = len(vocabulary.words)
    pairs, frequencies = document_frequencies(
        (firsts * word_count + lasts)[known], sequences.documents()[at[known]]
    )
    return phrase_key(pairs // word_count, pairs % word_count), frequencies


def _common_chunks(
    corpus: TokenizedCorpus, vocabulary: Vocabulary, private: bool
) -> tuple[list[str], WordSequences]:
    """Chunks to fill the cache with. None has an unknown word, so none adds to what is stored."""
    words = renumber(*encode_tokens(map(str.split, corpus.chunks.values())), vocabulary.word_ids)
    counts = np.fromiter(corpus.chunk_counts.values(), int)
    counts[words.documents()[words.ids == UNKNOWN]] = 0
    # In Chinese a chunk is a whole passage, and a bundle must not hold the documents' text.
    counts[np.diff(words.offsets) > _COMMON_CHUNK_WORDS] = 0
    if private:  # Common words can make up a rare chunk, such as a card's number.
        wordlike = np.bincount(words.documents(), vocabulary.is_wordlike[words.ids], len(counts))
        counts[wordlike > 1] = 0
    rows = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _COMMON_CHUNKS)]
    chunks = list(corpus.chunks)
    return [chunks[row] for row in rows.tolist()], select(words, rows)
