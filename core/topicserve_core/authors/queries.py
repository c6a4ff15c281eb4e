"""Ask a model about authors. These functions need no server, and any thread may call them."""

from collections.abc import Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from topicserve_core.authors import ranking
from topicserve_core.authors.directory import Author
from topicserve_core.authors.index import Writing
from topicserve_core.authors.reasons import explain
from topicserve_core.authors.vectors import largest
from topicserve_core.corpus import clean_name
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotFound
from topicserve_core.io.arrays import Floats
from topicserve_core.manifest import ModelInfo, Topic

# Small, since analysing a batch holds the GIL and so blocks the server's other calls.
_BATCH_SIZE = 16


class Profile(NamedTuple):
    """An author's interests. Each list is strongest first, and has nothing that weighs 0."""

    author: Author
    topics: list[tuple[Topic, float]]
    labels: list[tuple[str, float]]
    words: list[tuple[str, float]]


class Filters(NamedTuple):
    """Who may match. Authors are names or ids; SimilarAuthorsRequest describes each field."""

    candidates: Sequence[str] = ()
    exclude: Sequence[str] = ()
    exclude_coauthors_of: Sequence[str] = ()
    min_documents: int = 0


class Match(NamedTuple):
    author: Author
    score: float
    shared_topics: list[tuple[Topic, float]]
    shared_words: list[str]
    document_ids: list[str]


class Matches(NamedTuple):
    matches: list[Match]
    # The exclusions that name nobody.
    unknown_authors: list[str]


def author_interests(engine: Engine, authors: Sequence[str], top_k: int = 10) -> list[Profile]:
    """One profile for each name or id."""
    index = engine.authors
    numbers = index.directory.require_all(authors, "authors")
    return [
        _profile(engine, index.directory.author(number), index.interests(number), top_k)
        for number in numbers
    ]


def text_interests(engine: Engine, texts: Sequence[str], top_k: int = 10) -> Profile:
    """The profile of whoever wrote these texts."""
    index = engine.authors
    writing = index.interests_of_texts(*_encode_texts(engine, texts)[1:])
    return _profile(engine, Author("", "", len(texts)), writing, top_k)


def similar_authors(
    engine: Engine,
    *,
    author: str | None = None,
    texts: Sequence[str] | None = None,
    topic: str | None = None,
    top_k: int = 10,
    filters: Filters = Filters(),  # noqa: B008
    topic_cosine: bool = False,
) -> Matches:
    """The authors closest to one author, some texts or a topic, best first, with the reasons."""
    index, directory = engine.authors, engine.authors.directory
    rank, themselves = ranking.by_documents, []
    match author, texts, topic:
        case str(), None, None:
            themselves = [directory.require(author, "author")]
            writing = index.writing_of_author(themselves[0])
        case None, [*all_texts], None:
            writing = index.writing_of_texts(*_encode_texts(engine, all_texts))
        case None, None, str():
            writing = index.writing_of_topics(_topic_columns(engine.info, topic))
            rank = ranking.by_topic_share
        case _:
            raise InvalidInput(
                "Give exactly one of an author, a list of texts and a topic.", field="query"
            )

    found = {n: directory.spellings(n) for n in (*filters.exclude, *filters.exclude_coauthors_of)}
    allowed = index.allowed(
        min_documents=filters.min_documents,
        candidates=directory.require_all(filters.candidates, "candidates"),
        excluded=[*themselves, *chain.from_iterable(found.values())],
        with_coauthors=[n for name in filters.exclude_coauthors_of for n in found[name]],
    )
    comparison = ranking.Comparison(index.tables, writing)
    ranked = (ranking.by_topic_cosine if topic_cosine else rank)(comparison, allowed, top_k)

    topics, word = engine.info.topics, engine.analyzer.vocabulary.term
    matches = [
        Match(
            directory.author(number),
            score,
            [(topics[column], weight) for column, weight in reasons.topics],
            list(map(word, reasons.terms)),
            reasons.document_ids,
        )
        for number, score, reasons in zip(
            ranked.authors.tolist(),
            ranked.scores.tolist(),
            explain(comparison, ranked),
            strict=True,
        )
    ]
    return Matches(matches, [name for name, numbers in found.items() if not numbers])


def _topic_columns(info: ModelInfo, reference: str) -> list[int]:
    """One topic by its name or id, or else all the topics of a label."""
    try:
        return [info.topic_index(reference)]
    except NotFound:
        if columns := [i for i, t in enumerate(info.topics) if t.label == clean_name(reference)]:
            return columns
        raise


def _encode_texts(engine: Engine, texts: Sequence[str]) -> tuple[list[str], csr_array, Floats]:
    """The texts that have a known word, with their term counts and topic weights."""
    if not texts:
        raise InvalidInput("Give at least one text.", field="texts")
    vocabulary, batches = engine.analyzer.vocabulary, []
    for batch, scores in engine.score_batches(texts, batch_size=_BATCH_SIZE):
        if kept := list(compress(batch, scores.readable)):
            counts = vocabulary.counts(engine.analyzer.word_ids(kept)).matrix(len(vocabulary))
            batches.append((kept, counts, scores.topics[scores.readable]))
    if not batches:
        raise InvalidInput(
            "The model knows no word of these texts, so it can say nothing of them.", field="texts"
        )
    if len(batches) == 1:
        return batches[0]
    all_kept, all_counts, topics = zip(*batches, strict=True)
    return list(chain.from_iterable(all_kept)), vstack(all_counts), np.concatenate(topics)


def _profile(engine: Engine, author: Author, writing: Writing, top_k: int) -> Profile:
    weights = writing.topics.tolist()
    topics = engine.info.topics
    labels: dict[str, float] = {}
    for topic, weight in zip(topics, weights, strict=True):
        if topic.label is not None and weight:
            labels[topic.label] = labels.get(topic.label, 0.0) + weight
    labelled = sum(labels.values()) or 1.0
    ids, strengths = writing.terms.strongest(top_k)
    word = engine.analyzer.vocabulary.term
    return Profile(
        author,
        [(topics[i], weights[i]) for i in largest(writing.topics, top_k).tolist() if weights[i]],
        [
            (name, labels[name] / labelled)
            for name in sorted(labels, key=labels.__getitem__, reverse=True)[:top_k]
        ],
        list(zip(map(word, ids.tolist()), strengths.tolist(), strict=True)),
    )
