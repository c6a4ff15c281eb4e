"""Naive Bayes, grown from the keywords and labels by expectation-maximisation.

Arrays here have topics on their first axis, which makes sums over topics several times quicker.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from topicserve_core.io.arrays import Floats, Ints
from topicserve_trainer.config.settings import Part
from topicserve_trainer.s2vntm.products import Products
from topicserve_trainer.s2vntm.supervision import Supervision

_ROUNDS = 12
# Every document is as much evidence as this many independent words, whatever its length.
_EVIDENCE = 3.6
# The smoothing, as the number of documents in which each topic is supposed to have seen each term.
_SMOOTHING = 0.4
# The log-odds that a keyword adds to its topic, times (the share of its documents there) ** 9.
_KEYWORD_ODDS = 2.6
_TRUST_POWER = 9
# The error that estimates of the log of a topic's size have.
_SIZE_NOISE = 0.2


def grow_bayes(
    inputs: Products,
    hits: csr_array,
    supervision: Supervision,
    missed: Floats,
    banned: Sequence[Ints],
    without: Collection[Part],
) -> tuple[Floats, Floats]:
    """The log-odds of each table row [rows, topics], and of each cue [cues, topics].

    inputs: [documents, table rows], each row summing to 1; hits: [documents, cues];
    missed: [documents, topics]; banned: the table rows that each topic bans.
    """
    guided = supervision.guided
    background = np.sqrt(inputs.matrix.sum(axis=0) + 1e-9)
    sparsity = len(background) * len(guided) / inputs.matrix.nnz
    smoothing = _SMOOTHING * sparsity * background / background.sum()
    cues = np.arange(len(guided))[:, None] == supervision.cue_topics
    trust = np.full(cues.shape[1], _KEYWORD_ODDS, np.float32)
    allowed = np.where(supervision.labels.any(axis=1), supervision.labels.T, guided[:, None])
    barred = np.where(allowed, np.float32(0), -np.inf)
    covered = 1 - missed.sum(axis=1)

    shares, sizes = supervision.first_guess.T, np.zeros((len(guided), 1), np.float32)
    for done in range(_ROUNDS):
        members = shares * covered + missed.T
        # Keyword hits say how common the keywords are, and not yet how large the topics are.
        if done and "topic-sizes" not in without:
            sizes[guided, 0] = _log_sizes(members[guided] @ supervision.weights)
            # Slight shares of a large topic's many documents would swamp a small topic's own.
            members **= 1 + sizes[guided].std()
        totals = np.ascontiguousarray(inputs.by_column((members * supervision.weights).T).T)
        table = _row_evidence(totals, smoothing, banned) + sizes
        logits = np.ascontiguousarray(inputs.by_row(table.T).T) + barred
        if done and "keyword-trust" not in without:
            agreement = (softmax(logits, axis=0) @ hits)[supervision.cue_topics, range(len(trust))]
            trust = _KEYWORD_ODDS * (agreement / (hits.sum(axis=0) + 1e-9)) ** _TRUST_POWER
        shares = softmax(logits + (cues * trust) @ hits.T, axis=0)
    return np.ascontiguousarray(table.T), (cues * trust).T


def _row_evidence(totals: Floats, smoothing: Floats, banned: Sequence[Ints]) -> Floats:
    """From how much of each row each topic has seen, [topics, table rows]."""
    probs = totals / (totals.sum(axis=1, keepdims=True) + 1e-9) + smoothing
    evidence: Floats = np.log(probs)
    keep_out(evidence, banned)
    evidence -= evidence.mean(axis=0)
    # A term that one topic has to itself counts for more than one that several share.
    focus = probs.max(axis=0) / probs.sum(axis=0)
    evidence *= _EVIDENCE * focus / np.average(focus, weights=totals.sum(axis=0) + 1e-9)
    return evidence


def keep_out(evidence: Floats, banned: Sequence[Ints]) -> None:
    """A row speaks for a topic that bans it no more than for any other."""
    for topic, rows in enumerate(banned):
        evidence[topic, rows] = evidence[:, rows].min(axis=0)


def _log_sizes(sizes: Floats) -> Floats:
    """Centred, and shrunk towards equality as far as noise could explain them (James-Stein).

    Without sizes, small topics eat into large ones. Taken at face value, sizes that differ by
    chance feed on themselves.
    """
    logs = np.log(sizes + 1)
    logs -= logs.mean()
    noise = max(len(logs) - 3, 0) * _SIZE_NOISE**2
    shrunk: Floats = logs * max(1 - noise / (logs @ logs + 1e-9), 0)
    return shrunk
