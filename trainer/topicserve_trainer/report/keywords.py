"""How well each seed keyword took."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import topic_groups
from topicserve_core.io.arrays import Floats, Mask
from topicserve_core.manifest import Topic
from topicserve_trainer.data.keywords import keyword_terms, topic_terms
from topicserve_trainer.report.sample import Sample

_TAKEN_SHARE = 0.7
_RARE_DOCUMENTS = 3

Verdict = Literal["took", "shared", "went elsewhere", "rare", "not found"]


@dataclass(frozen=True)
class Uptake:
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


def keyword_uptake(engine: Engine, sample: Sample | None) -> dict[int, list[Uptake]]:
    """For the id of each topic that has keywords."""
    topics, vocabulary = engine.info.topics, engine.analyzer.vocabulary
    seeds = [(column, word) for column, topic in enumerate(topics) for word in topic.keywords]
    if not seeds:
        return {}
    groups = topic_groups(topics)
    alone = engine.score([keyword for _, keyword in seeds]).topics
    if sample:
        holders, winners = sample.terms.tocsc(), sample.weights.argmax(axis=1)

    found: dict[int, list[Uptake]] = {}
    for (column, keyword), forms, shares in zip(seeds, _forms(engine, seeds), alone, strict=True):
        count = None
        if sample and (count := len(rows := np.unique(holders[:, forms].indices))):
            shares = np.bincount(winners[rows], minlength=len(topics)) / count
        if forms and count != 0:
            spellings = set(map(vocabulary.term, forms))
            ranks = (n for n, (word, _) in enumerate(topics[column].words, 1) if word in spellings)
            own = groups == groups[column]
            uptake = _judge(keyword, count, next(ranks, None), shares, own, topics)
        else:
            uptake = Uptake(keyword, "not found", count)
        found.setdefault(topics[column].id, []).append(uptake)
    return found


def _forms(engine: Engine, seeds: Sequence[tuple[int, str]]) -> list[list[int]]:
    """Each keyword's term ids, matched as in training."""
    analyzer, topics = engine.analyzer, engine.info.topics
    terms = keyword_terms((keyword for _, keyword in seeds), analyzer)
    apart = [
        topics[column].model_copy(update={"keywords": (keyword,), "banned_keywords": ()})
        for column, keyword in seeds
    ]
    return [matched.forms for matched in topic_terms(apart, terms, analyzer)]


def _judge(
    keyword: str,
    count: int | None,
    rank: int | None,
    shares: Floats,
    own: Mask,
    topics: Sequence[Topic],
) -> Uptake:
    others = np.where(own, 0, shares)
    share, rival_share = float(shares[own].sum()), float(others.max())
    verdict: Verdict = "took" if share >= _TAKEN_SHARE else "shared"
    if count is not None and count < _RARE_DOCUMENTS:
        verdict = "rare"
    elif rival_share > share:
        verdict = "went elsewhere"
    rival = topics[int(others.argmax())] if rival_share >= 0.01 else None
    return Uptake(keyword, verdict, count, share, rival, rival_share, rank)
