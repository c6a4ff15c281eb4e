"""Everything that a model trains on, as sparse matrices."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import Features, Vocabulary
from topicserve_core.arrays import Ints, Mask
from topicserve_core.authors.names import author_id
from topicserve_core.manifest import Topic, labels_of
from topicserve_core.sentences.reader import SentenceReader
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.analysed import AnalysedCorpus, analyse
from topicserve_trainer.keywords import stem_words
from topicserve_trainer.terms import TermSettings
from topicserve_trainer.topic_words import choose_topic_words, readable_terms

# The author decoder learns from the authors with the most documents. Queries cover them all.
_DECODED_AUTHORS = 4_000
# A corpus is multi-label if more than this share of its labelled documents have several labels.
_MULTI_LABEL_SHARE = 0.02
# Character 4-grams help up to this many words. With twice as many, they only cost time.
_FEW_WORDS = 5_000


@dataclass(frozen=True)
class Dataset:
    """Matrices have one row for each of `documents`, held-out ones included."""

    documents: Sequence[StoredDocument]
    topics: tuple[Topic, ...]
    # Row numbers. Documents with no known word are in none; corrections are in `training` too.
    training: Ints
    held_out: Ints
    corrections: Ints

    analyzer: Analyzer
    corpus: AnalysedCorpus
    # [documents, terms]: what the served encoder reads.
    features: csr_array
    # [terms, table rows]: each term's own row, and the rows of its stem and 4-grams.
    term_rows: csr_array
    shared_rows: list[str]
    readable: Mask
    # Each keyword and banned word of the topics, to the term ids of its forms that occur.
    keyword_terms: dict[str, list[int]]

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
    def multi_label(self) -> bool:
        sizes = np.diff(self.labels.indptr)
        return bool((sizes > 1).sum() > _MULTI_LABEL_SHARE * (sizes > 0).sum())

    def label_topics(self) -> Mask:
        """[documents, topics]: true for the topics of each document's labels."""
        of_label = indicator([[t.label or ""] for t in self.topics], labels_of(self.topics))
        found: Mask = (self.labels @ of_label.T).toarray() > 0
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
    tokenizer: Tokenizer,
    settings: TermSettings,
    earlier: AnalysedCorpus | None = None,
) -> Dataset:
    """`earlier` is the corpus of the version that is being fine-tuned."""
    corpus = analyse(documents, topics, tokenizer, settings, earlier)
    analyzer, counts, usable = corpus.analyzer, corpus.counts, corpus.usable
    vocabulary = analyzer.vocabulary
    held_out = np.array([document.held_out for document in documents])
    correction = np.array([document.correction for document in documents]) & ~held_out
    training = np.flatnonzero(usable & ~held_out)
    readable = readable_terms(vocabulary, tokenizer.rules.language)
    keyword_terms = corpus.keyword_terms(corpus.source.keywords)
    topic_words = choose_topic_words(
        vocabulary,
        readable,
        np.bincount(counts[training].indices, minlength=len(vocabulary)),
        len(training),
        settings,
        [term for terms in keyword_terms.values() for term in terms],
    )
    shared_rows, term_rows = _share_rows(vocabulary, tokenizer.rules.language, settings)
    author_ids, authors = _authors(documents)
    return Dataset(
        documents=documents,
        topics=tuple(topics),
        training=training,
        held_out=np.flatnonzero(usable & held_out),
        corrections=np.flatnonzero(usable & correction),
        analyzer=analyzer,
        corpus=corpus,
        features=corpus.features,
        term_rows=term_rows,
        shared_rows=shared_rows,
        readable=readable,
        keyword_terms=keyword_terms,
        topic_words=topic_words,
        counts=counts[:, topic_words],
        labels=indicator([document.labels for document in documents], labels_of(topics)),
        author_ids=author_ids,
        authors=authors,
    )


def indicator(rows: Sequence[Sequence[str]], columns: Sequence[str]) -> csr_array:
    """[rows, columns], with 1 where a row holds the column's name. Other names are left out."""
    number = {name: column for column, name in enumerate(columns)}
    found = [sorted({number[name] for name in row if name in number}) for row in rows]
    ids = np.array([column for row in found for column in row], np.int32)
    offsets = np.cumsum([0, *map(len, found)])
    return csr_array((np.ones(len(ids), np.float32), ids, offsets), (len(rows), len(columns)))


def _authors(documents: Sequence[StoredDocument]) -> tuple[list[str], csr_array]:
    identify = cache(author_id)
    rows = [() if d.held_out else tuple(map(identify, d.authors)) for d in documents]
    ranked = Counter(author for row in rows for author in row).most_common(_DECODED_AUTHORS)
    ids = [author for author, document_count in ranked if document_count > 1]
    shares = np.array([1 / max(len(row), 1) for row in rows], np.float32)
    return ids, csr_array(sparse.diags_array(shares) @ indicator(rows, ids))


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
        share([[stem] for stem in stem_words(words, language)], settings.stem_weight)
    # It fades gradually, so that a fine-tune that adds words never loses these rows all at once.
    if weight := settings.gram_weight * float(np.clip(2 - len(words) / _FEW_WORDS, 0, 1)):
        share([[" " + f"<{w}>"[i : i + 4] for i in range(len(w) - 1)] for w in words], weight)
    return names, sparse.hstack(blocks, format="csr")
