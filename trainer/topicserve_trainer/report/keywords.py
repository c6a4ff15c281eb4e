"""How far each seed keyword's documents go to its topic."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import topic_classes
from topicserve_core.manifest import Topic
from topicserve_trainer.data.keywords import keyword_terms, topic_terms
from topicserve_trainer.report.sample import Sample

_MIN_SHARE = 0.7
_MIN_DOCUMENTS = 3

Verdict = Literal["took", "shared", "went elsewhere", "rare", "not found"]


@dataclass(frozen=True)
class KeywordStats:
    keyword: str
    verdict: Verdict
    # How many documents hold it in some form; None if there are none to look at.
    documents: int | None = None
    # The share of those that its topic wins, or else the topic's weight for the keyword alone.
    # Other topics of the same label count as its own.
    share: float | None = None
    # The other topic that gets most of the rest.
    rival: Topic | None = None
    rival_share: float = 0.0
    # Its place among the topic's words, from 1.
    rank: int | None = None


def keyword_stats(engine: Engine, sample: Sample | None) -> dict[int, list[KeywordStats]]:
    """For the id of each topic that has keywords."""
    topics, analyzer = engine.info.topics, engine.analyzer
    seeds = [(column, word) for column, topic in enumerate(topics) for word in topic.keywords]
    if not seeds:
        return {}
    keywords, groups = [keyword for _, keyword in seeds], topic_classes(topics)
    # A topic for each keyword, so that each one's terms come back apart.
    singles = [Topic(keywords=(keyword,)) for keyword in keywords]
    matched = topic_terms(singles, keyword_terms(keywords, analyzer), analyzer)
    alone = engine.score(keywords).topics
    if sample:
        holders, winners = sample.terms.tocsc(), sample.weights.argmax(axis=1)

    found: dict[int, list[KeywordStats]] = {}
    for (column, keyword), terms, shares in zip(seeds, matched, alone, strict=True):
        stats, count = found.setdefault(topics[column].id, []), None
        if sample and (count := len(rows := np.unique(holders[:, terms.forms].indices))):
            shares = np.bincount(winners[rows], minlength=len(topics)) / count
        if not terms.forms or count == 0:
            stats.append(KeywordStats(keyword, "not found", count))
            continue
        spellings = set(map(analyzer.vocabulary.term, terms.forms))
        ranks = (n for n, (word, _) in enumerate(topics[column].words, 1) if word in spellings)
        own = groups == groups[column]
        others = np.where(own, 0, shares)
        share, rival_share = float(shares[own].sum()), float(others.max())
        rival = topics[int(others.argmax())] if rival_share >= 0.01 else None
        verdict, rank = _verdict(count, share, rival_share), next(ranks, None)
        stats.append(KeywordStats(keyword, verdict, count, share, rival, rival_share, rank))
    return found


def _verdict(documents: int | None, share: float, rival_share: float) -> Verdict:
    if documents is not None and documents < _MIN_DOCUMENTS:
        return "rare"
    if rival_share > share:
        return "went elsewhere"
    return "took" if share >= _MIN_SHARE else "shared"
