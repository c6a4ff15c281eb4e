"""Ranking and interests on the test file, through the server."""

import random
from collections import Counter, defaultdict
from importlib.util import find_spec
from typing import Any

from benchmarks.authors import baselines
from topicserve_client import TopicClient
from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document
from topicserve_trainer.author_ranking import DEPTH, MIN_DOCUMENTS, score_rankings, select_queries

GENSIM_AUTHORS = 500
PROLIFIC = 10


def report(client: TopicClient, model: str, train: list[Document], test: list[Document]) -> None:
    ids = [author.id for author in client.list_authors(model, min_documents=MIN_DOCUMENTS)]
    subset = random.Random(0).sample(ids, min(GENSIM_AUTHORS, len(ids)))

    def served(texts: list[str], **options: Any) -> list[list[str]]:
        found = (client.similar_authors(model, text=t, top_k=DEPTH, **options) for t in texts)
        return [[match.id for match in matches] for matches in found]

    print("\n| method | authors | queries | MRR | in top 10 |\n| --- | --- | --- | --- | --- |")
    for ranked, scope in (
        (ids, {"min_documents": MIN_DOCUMENTS}),
        (subset, {"candidates": subset}),
    ):
        queries = select_queries(test, set(ranked))
        texts = [query.text for query in queries]
        methods: dict[str, Any] = {
            "topicserve": served(texts, **scope),
            "topicserve, topic cosine": served(texts, ranking="topic_cosine", **scope),
            "mean TF-IDF": baselines.tfidf(train, ranked, texts),
        }
        if ranked is subset and find_spec("gensim"):
            methods["gensim AuthorTopicModel"] = baselines.gensim(train, ranked, texts)
        for name, rankings in methods.items():
            score = score_rankings(queries, rankings, len(ranked))
            print(
                f"| {name} | {score.authors:,} | {score.queries:,} "
                f"| {score.mean_reciprocal_rank:.3f} | {score.top_10_rate:.3f} |"
            )
    if not find_spec("gensim"):
        print("\ngensim was not run. Install it with: pip install gensim")
    _report_interests(client, model, test)


def _report_interests(client: TopicClient, model: str, test: list[Document]) -> None:
    labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for document in test:
        for id in set(map(author_id, document.authors)):
            labels[id].update(document.labels)
    ids = [a.id for a in client.list_authors(model, min_documents=PROLIFIC) if labels[a.id]]
    profiles = client.author_interests(model, ids)
    counts = [(labels[profile.id], profile.labels[0].name) for profile in profiles]
    among = sum(seen[top] == max(seen.values()) for seen, top in counts)
    first = sum(seen.most_common(1)[0][0] == top for seen, top in counts)
    print(
        f"\nOf {len(ids):,} authors with {PROLIFIC} or more documents and one in the test file, "
        f"the top label is a most frequent one there for {among / len(ids):.1%} "
        f"({first / len(ids):.1%} if a tie goes to the label seen first)."
    )
