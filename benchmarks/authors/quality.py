"""Ranking and interests on the test file, through the server."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from benchmarks.authors import baselines
from benchmarks.harness import table
from topicserve_client import TopicClient
from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document
from topicserve_trainer.evaluation.author_ranking import (
    DEPTH,
    MIN_DOCUMENTS,
    score_rankings,
    select_queries,
)

GENSIM_AUTHORS = 500
PROLIFIC = 10

# From texts to, for each, author ids with the best first.
Method = Callable[[list[str]], Iterable[list[str]]]


def report_ranking(
    client: TopicClient, model: str, train: list[Document], test: list[Document]
) -> None:
    ids = _frequent(client, model, MIN_DOCUMENTS)
    served = partial(_served, client, model, min_documents=MIN_DOCUMENTS)
    methods: dict[str, Method] = {
        "topicserve": served,
        "mean TF-IDF": partial(baselines.tfidf, train, ids),
        "topicserve, topic cosine": partial(served, ranking="topic_cosine"),
    }
    _compare(methods, ids, test)


def report_subset(
    client: TopicClient, model: str, train: list[Document], test: list[Document]
) -> None:
    """Few enough authors for gensim to finish."""
    frequent = _frequent(client, model, MIN_DOCUMENTS)
    ids = random.Random(0).sample(frequent, min(GENSIM_AUTHORS, len(frequent)))
    methods: dict[str, Method] = {
        "topicserve": partial(_served, client, model, candidates=ids),
        "mean TF-IDF": partial(baselines.tfidf, train, ids),
        "gensim AuthorTopicModel": partial(baselines.gensim, train, ids),
    }
    _compare(methods, ids, test)


def report_interests(client: TopicClient, model: str, test: list[Document]) -> None:
    labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for document in test:
        for id in set(map(author_id, document.authors)):
            labels[id].update(document.labels)
    ids = [id for id in _frequent(client, model, PROLIFIC) if labels[id]]
    counts = [(labels[p.id], p.labels[0].name) for p in client.author_interests(model, ids)]
    among = sum(seen[top] == max(seen.values()) for seen, top in counts)
    first = sum(seen.most_common(1)[0][0] == top for seen, top in counts)
    table(
        f"Top label of the {len(ids):,} authors with {PROLIFIC} or more documents and a test one",
        ["a tie in the test file goes to", "agreement"],
        [
            ["any of the tied labels", f"{among / len(ids):.1%}"],
            ["the label seen first", f"{first / len(ids):.1%}"],
        ],
    )


def _frequent(client: TopicClient, model: str, min_documents: int) -> list[str]:
    return [author.id for author in client.list_authors(model, min_documents=min_documents)]


def _served(client: TopicClient, model: str, texts: list[str], **options: Any) -> list[list[str]]:
    found = (client.similar_authors(model, text=text, top_k=DEPTH, **options) for text in texts)
    return [[match.id for match in matches] for matches in found]


def _compare(methods: dict[str, Method], ids: list[str], test: list[Document]) -> None:
    queries = select_queries(test, set(ids))
    rows = []
    for name, method in methods.items():
        score = score_rankings(queries, method([query.text for query in queries]), len(ids))
        rows.append([name, f"{score.mean_reciprocal_rank:.3f}", f"{score.top_10_rate:.3f}"])
    title = f"Ranking {len(ids):,} authors for {len(queries):,} texts"
    table(title, ["method", "MRR", "in top 10"], rows)
