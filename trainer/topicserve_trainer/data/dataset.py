"""Everything that a model trains on, as sparse matrices: one shard of the corpus at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.vocabulary import UNKNOWN, Features, Vocabulary
from topicserve_core.inference.sentences.reader import SentenceReader
from topicserve_core.io.arrays import Ints, Mask
from topicserve_core.manifest import Topic, labels_of
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.data import keywords
from topicserve_trainer.data.analysis import Analysis
from topicserve_trainer.data.corpus import EncodedCorpus, indicator
from topicserve_trainer.data.shards import Selection
from topicserve_trainer.data.topic_words import choose_topic_words, readable_terms
from topicserve_trainer.data.vocabulary import TermSettings, min_public_frequency

# A corpus is multi-label if more than this share of its labelled documents have several labels.
_MULTI_LABEL_SHARE = 0.02
# Character 4-grams help up to this many words. With twice as many, they only cost time.
_FEW_WORDS = 5_000
# A keyword in fewer training documents than this needs the held-out ones too.
_RARE_KEYWORD = 10


@dataclass(frozen=True)
class Dataset:
    """Matrices have one row for each of `documents`, held-out ones included.

    Those are the `rows` of the `corpus`, and all of it unless it is large: see shards.py.
    """

    corpus: EncodedCorpus
    rows: Ints
    documents: Sequence[StoredDocument]
    topics: tuple[Topic, ...]
    # Row numbers. Documents with no known word are in none; corrections are in `training` too.
    training: Ints
    held_out: Ints
    corrections: Ints
    enforced: Ints
    # Training rows that come round more often than the rest.
    repeated: Ints
    # The fold that is left out of `training`, and is in `held_out`.
    fold: int | None

    analyzer: Analyzer
    # [documents, terms]: what the served encoder reads.
    features: csr_array
    # [terms, table rows]: each term's own row, and the rows of its stem and 4-grams.
    term_rows: csr_array
    shared_rows: list[str]
    readable: Mask
    # The terms that a reply may show: keywords, and those that enough documents hold.
    public: Mask
    # Each keyword and banned word of the topics, to the term ids of its forms that occur.
    keyword_terms: dict[str, list[int]]
    topic_terms: list[keywords.TopicTerms]

    # The term ids of the decoder's vocabulary, and their counts [documents, topic words].
    topic_words: Ints
    counts: csr_array
    # [documents, labels], in the order of labels_of(topics).
    labels: csr_array
    # [documents, decoded authors]; each document's authors share a weight of 1.
    author_ids: list[str]
    authors: csr_array
    # CTM's. With it, `features` and `term_rows` go on past the terms, for the vectors' dimensions.
    sentences: SentenceReader | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.analyzer.vocabulary

    @property
    def training_size(self) -> int:
        """The number of training documents in all shards."""
        return int((self.corpus.is_training & (self.corpus.folds != self.fold)).sum())

    @property
    def shard_count(self) -> int:
        return len(self.corpus.shards)

    @property
    def multi_label(self) -> bool:
        sizes = np.diff(self.labels.indptr)
        return bool((sizes > 1).sum() > _MULTI_LABEL_SHARE * (sizes > 0).sum())

    def without_fold(self, fold: int) -> Self:
        return replace(self, **_shard(self.corpus, self.rows, fold))

    def shard(self, number: int) -> Self:
        rows = self.corpus.shards[number]
        return replace(
            self,
            **_shard(self.corpus, rows, self.fold),
            features=self.read_features(rows),
            counts=self.corpus.terms.counts(rows)[:, self.topic_words],
        )

    def read_features(self, rows: Ints) -> csr_array:
        """The features of any rows of the corpus."""
        features = self.corpus.terms.features(rows)
        if not self.sentences:
            return features
        texts = [document.text for document in Selection(self.corpus.documents, rows)]
        extended = self.sentences.extend(Features.of(features), self.sentences.encoder.embed(texts))
        return extended.matrix(self.term_rows.shape[0])

    def label_topics(self, labels: csr_array | None = None) -> Mask:
        """[documents, topics]: true for the topics of each document's labels, or of those given."""
        of_label = indicator([[t.label or ""] for t in self.topics], labels_of(self.topics))
        found: Mask = ((self.labels if labels is None else labels) @ of_label.T).toarray() > 0
        return found

    def lone_terms(self, term_ids: Ints, value: float) -> csr_array:
        """The features of texts of one term each."""
        values = np.full(len(term_ids), value, np.float32)
        alone = Features(values, term_ids, np.arange(len(term_ids) + 1))
        if self.sentences:
            alone = self.sentences.lone_terms(term_ids, values)
        return alone.matrix(self.features.shape[1])

    def topic_word_texts(self) -> list[str]:
        return [self.vocabulary.term(term_id) for term_id in self.topic_words.tolist()]


def build_dataset(
    documents: Sequence[StoredDocument],
    topics: Sequence[Topic],
    analysis: Analysis,
    settings: TermSettings,
    *,
    needed: Sequence[int] = (),
    random_seed: int = 0,
) -> Dataset:
    """The first shard, which has the `needed` rows."""
    vocabulary, language = analysis.analyzer.vocabulary, analysis.analyzer.tokenizer.rules.language
    corpus = EncodedCorpus(documents, analysis, labels_of(topics), needed, random_seed)
    rows = corpus.shards[0]
    counts, readable = corpus.terms.counts(rows), readable_terms(vocabulary, language)
    keyword_terms = keywords.keyword_terms(analysis.source.keywords, analysis.analyzer)
    for terms in keyword_terms.values():
        holders = rows[counts[:, terms].nonzero()[0]]
        if corpus.is_training[holders].sum() < _RARE_KEYWORD:
            corpus.is_training[holders] = True
    is_training = corpus.is_training[rows]
    public = corpus.terms.frequencies() >= min_public_frequency(len(documents))
    typed = map(analysis.analyzer.find, keyword_terms)
    public[[term for term in typed if term != UNKNOWN]] = True
    trained_terms = counts.indices[is_training.repeat(np.diff(counts.indptr))]
    topic_words = choose_topic_words(
        vocabulary,
        readable,
        np.bincount(trained_terms, minlength=len(vocabulary)),
        int(is_training.sum()),
        settings,
        [term for terms in keyword_terms.values() for term in terms],
    )
    shared_rows, term_rows = _share_rows(vocabulary, language, settings)
    return Dataset(
        **_shard(corpus, rows, None),
        corpus=corpus,
        topics=tuple(topics),
        analyzer=analysis.analyzer,
        features=corpus.terms.features(rows),
        term_rows=term_rows,
        shared_rows=shared_rows,
        readable=readable,
        public=public,
        keyword_terms=keyword_terms,
        topic_terms=keywords.topic_terms(topics, keyword_terms, analysis.analyzer),
        topic_words=topic_words,
        counts=counts[:, topic_words],
        author_ids=corpus.author_ids,
    )


def _shard(corpus: EncodedCorpus, rows: Ints, fold: int | None) -> dict[str, Any]:
    is_training = corpus.is_training[rows] & (corpus.folds[rows] != fold)
    return {
        "fold": fold,
        "rows": rows,
        "documents": Selection(corpus.documents, rows),
        "training": np.flatnonzero(is_training),
        "held_out": np.flatnonzero(corpus.terms.usable[rows] & ~is_training),
        "corrections": np.flatnonzero(is_training & corpus.is_correction[rows]),
        "enforced": np.flatnonzero(is_training & corpus.is_enforced[rows]),
        "repeated": np.empty(0, int),
        "labels": corpus.labels[rows],
        "authors": corpus.authors[rows],
    }


def _share_rows(
    vocabulary: Vocabulary, language: str, settings: TermSettings
) -> tuple[list[str], csr_array]:
    """Rows that words share, so that what one form of a word learns reaches the others."""
    words = vocabulary.words
    names: list[str] = []
    blocks = [sparse.eye_array(len(vocabulary), dtype=np.float32, format="csr")]

    def share(parts: list[list[str]], weight: float) -> None:
        distinct = list(dict.fromkeys(part for own in parts for part in own))
        block = indicator(parts, distinct)
        sizes = np.diff(block.indptr)
        block.data *= weight / np.sqrt(sizes.repeat(sizes))
        block.resize(len(vocabulary), len(distinct))
        names.extend(distinct)
        blocks.append(block)

    if settings.stem_weight:
        share([[stem] for stem in keywords.stem_words(words, language)], settings.stem_weight)
    # It fades by steps, so that a few new words neither lose these rows nor change every one.
    size = round(len(words), -2)
    if weight := settings.gram_weight * float(np.clip(2 - size / _FEW_WORDS, 0, 1)):
        share([[" " + f"<{w}>"[i : i + 4] for i in range(len(w) - 1)] for w in words], weight)
    return names, sparse.hstack(blocks, format="csr")
