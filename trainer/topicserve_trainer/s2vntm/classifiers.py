"""The two linear classifiers of the seeded initialization: naive Bayes, and a ridge regression.

inputs: [documents, table rows], each row summing to 1
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from topicserve_core.io.arrays import Floats, Ints
from topicserve_trainer.nn.naive_bayes import NaiveBayes
from topicserve_trainer.nn.ridge import ridge_cg
from topicserve_trainer.nn.sparse import SparseMatrix
from topicserve_trainer.s2vntm.presets import Hyperparameters
from topicserve_trainer.s2vntm.weak_labels import WeakLabels

_EM_ROUNDS = 12
# Naive Bayes counts every document as this many independent words, whatever its length.
_EFFECTIVE_LENGTH = 3.6
# The pseudo-count of each term in each topic, in documents.
_SMOOTHING = 0.4
# The log-odds that a fully trusted keyword adds to its topic.
_KEYWORD_ODDS = 2.6
# The standard error of a topic's estimated log size.
_SIZE_NOISE = 0.2

# The regression leaves out this share of each topic's documents, the least confident.
_DROPPED_SHARE = 0.1
_RIDGE = 2
# Stopping early also keeps it from fitting the mistakes of single documents.
_CG_STEPS = 6


def fit_naive_bayes(
    inputs: SparseMatrix,
    hits: csr_array,
    weak: WeakLabels,
    unseeded: Floats,
    banned: Sequence[Ints],
    preset: Hyperparameters,
) -> tuple[Floats, Floats]:
    """The log-odds of each table row [rows, topics], and of each seed term [seeds, topics].

    hits: [documents, seeds]; unseeded: [documents, topics]; banned: each topic's table rows
    """
    seeded = weak.seeded
    bayes = NaiveBayes(inputs, np.where(weak.labels.any(axis=1), weak.labels.T, seeded[:, None]))
    smoothing = _SMOOTHING * (inputs.csr.shape[1] * len(seeded) / inputs.csr.nnz)
    seeds = np.arange(len(seeded))[:, None] == weak.seed_topics
    trust = np.full(seeds.shape[1], _KEYWORD_ODDS, np.float32)
    covered = 1 - unseeded.sum(axis=1)

    shares, sizes = weak.shares.T, np.zeros((len(seeded), 1), np.float32)
    for done in range(_EM_ROUNDS):
        members = shares * covered + unseeded.T
        # In the first round, shares say how common the keywords are, not how large the topics are.
        if done:
            sizes[seeded, 0] = preset.topic_size_weight * _log_sizes(members[seeded] @ weak.weights)
            # Slight shares of a large topic's many documents would swamp a small topic's own.
            members **= 1 + sizes[seeded].std()
        table = _log_odds(*bayes.m_step(members * weak.weights, smoothing), banned) + sizes
        logits = bayes.logits(table)
        if done:
            agreement = (softmax(logits, axis=0) @ hits)[weak.seed_topics, range(len(trust))]
            trust = _KEYWORD_ODDS * (agreement / (hits.sum(axis=0) + 1e-9)) ** preset.trust_power
        shares = softmax(logits + (seeds * trust) @ hits.T, axis=0)
    return np.ascontiguousarray(table.T), (seeds * trust).T


def fit_regression(inputs: SparseMatrix, logits: Floats, weak: WeakLabels) -> Floats:
    """[table rows, topics], fitted to naive Bayes's more confident `logits` as one-hot targets.

    Naive Bayes counts correlated words as separate evidence. Regression weighs them jointly.
    """
    labelled = weak.labels.any(axis=1)
    shares = softmax(np.where(weak.seeded, logits, -np.inf), axis=1)
    winners, confidence = shares.argmax(axis=1), shares.max(axis=1)
    kept = labelled.copy()
    for topic in np.unique(winners):
        own = winners == topic
        kept |= own & (confidence >= np.quantile(confidence[own], _DROPPED_SHARE))
    topics = np.arange(len(weak.seeded))
    targets = (winners[:, None] == topics).astype(np.float32)
    # An unseeded topic's document still has a best seeded topic, whose target of 1 it must beat.
    targets += 2 * ((logits.argmax(axis=1)[:, None] == topics) & ~weak.seeded)
    targets[labelled] = weak.shares[labelled]
    # As if every document were of unit length.
    weights = kept * weak.weights / np.maximum(inputs.csr.power(2).sum(axis=1), 1e-9)
    mean: Floats = np.average(targets, axis=0, weights=weights)
    return ridge_cg(inputs, targets - mean, _RIDGE, weights[:, None], _CG_STEPS) + mean


def apply_bans(table: Floats, banned: Sequence[Ints]) -> None:
    """In [topics, table rows], give a topic the lowest score of any for each row that it bans."""
    for topic, rows in enumerate(banned):
        table[topic, rows] = table[:, rows].min(axis=0)


def _log_odds(probs: Floats, counts: Floats, banned: Sequence[Ints]) -> Floats:
    """All are [topics, table rows]."""
    log_odds: Floats = np.log(probs)
    apply_bans(log_odds, banned)
    log_odds -= log_odds.mean(axis=0)
    # A term that only one topic uses counts for more than one that several share.
    focus = probs.max(axis=0) / probs.sum(axis=0)
    log_odds *= _EFFECTIVE_LENGTH * focus / np.average(focus, weights=counts.sum(axis=0) + 1e-9)
    return log_odds


def _log_sizes(sizes: Floats) -> Floats:
    """Centred, and shrunk towards equality as far as noise could explain them (James-Stein).

    Without a size prior, small topics take from large ones. Without shrinkage, EM amplifies
    chance differences.
    """
    logs = np.log(sizes + 1)
    logs -= logs.mean()
    noise = max(len(logs) - 3, 0) * _SIZE_NOISE**2
    shrunk: Floats = logs * max(1 - noise / (logs @ logs + 1e-9), 0)
    return shrunk
