"""The seeded start: naive Bayes, grown from the keywords and labels by expectation-maximisation.

It is linear in the encoder's input, so the encoder can begin as a copy of it. Arrays here have
topics on their first axis, which makes the sums over topics several times quicker.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from topicserve_core.arrays import Floats, Ints
from topicserve_trainer.dataset import Dataset
from topicserve_trainer.keywords import TopicTerms
from topicserve_trainer.s2vntm.supervision import Supervision
from topicserve_trainer.settings import Part

_ROUNDS = 16
# Every document is as much evidence as this many independent words, whatever its length.
_EVIDENCE = 4.5
# The smoothing, as the number of documents in which each topic is supposed to have seen each term.
_SMOOTHING = 0.45
# The log-odds that a keyword adds to its topic, times (the share of its documents there) ** 4.
_KEYWORD_ODDS = 1.2
_TRUST_POWER = 4
# The log-odds of a keyword that a fine-tune added or banned, whatever the corpus thinks of it.
_EDITED_ODDS = 5.0
# The weight of the log of a topic's size, and the error that estimates of it have.
_SIZE_WEIGHT = 1.4
_SIZE_NOISE = 0.2


@dataclass(frozen=True)
class Start:
    # [table rows, topics]: topic logits are about inputs @ table.
    table: Floats
    # [documents, topics]: its topic logits for every document of the dataset.
    logits: Floats
    # The same, for another window of the corpus.
    logits_of: Callable[[Dataset], Floats]


def seeded_start(
    dataset: Dataset,
    terms: Sequence[TopicTerms],
    supervision: Supervision,
    missed: Floats,
    without: Collection[Part] = (),
) -> Start:
    """`missed` is the part of each of the supervision's documents that unseeded topics hold."""
    rows, guided = supervision.rows, supervision.guided
    inputs, lengths, hits = _evidence(dataset, supervision)
    bayes = _NaiveBayes(inputs[rows], [_table_rows(dataset, own.banned) for own in terms])
    seen_hits = hits[rows]
    cues = np.arange(len(guided))[:, None] == supervision.cue_topics
    trust = np.full(cues.shape[1], _KEYWORD_ODDS, np.float32)
    labelled = supervision.labels.any(axis=1)
    allowed = np.where(labelled, supervision.labels.T, guided[:, None])
    barred = np.where(allowed, np.float32(0), -np.inf)

    shares, sizes = supervision.first_guess.T, np.zeros((len(guided), 1), np.float32)
    for done in range(_ROUNDS):
        members = (shares * (1 - missed.sum(axis=1)) + missed.T) * supervision.weights
        # Keyword hits say how common the keywords are, and not yet how large the topics are.
        if done and "topic-sizes" not in without:
            sizes[guided, 0] = _SIZE_WEIGHT * _log_sizes(members[guided].sum(axis=1))
        table = bayes.fit(members) + sizes
        logits = bayes.logits(table) + barred
        if done and "keyword-trust" not in without:
            agreement = (softmax(logits, axis=0) @ seen_hits)[
                cues.argmax(axis=0), range(len(trust))
            ]
            trust = _KEYWORD_ODDS * (agreement / (seen_hits.sum(axis=0) + 1e-9)) ** _TRUST_POWER
        shares = softmax(logits + (cues * trust) @ seen_hits.T, axis=0)

    table = np.ascontiguousarray(table.T)
    _honour_keywords(table, dataset, terms)
    by_row, by_cue = table.copy(), (cues * trust).T
    edited, by_edit = _edited_keywords(dataset)
    holds_edited = dataset.features[:, edited].sign()
    logits = inputs @ by_row + hits @ by_cue + holds_edited @ by_edit
    offsets = _unseeded_offsets(logits[rows], supervision, missed)
    # Inputs here sum to 1, so what every row of the table gains, every document gains.
    table += offsets
    # A keyword's odds are the same in any document, which its row can match only on average.
    typical = (lengths @ hits) / (dataset.features[:, supervision.cue_terms].sum(axis=0) + 1e-9)
    np.add.at(table, (supervision.cue_terms, supervision.cue_topics), trust * typical)
    typical = (lengths @ holds_edited) / (dataset.features[:, edited].sum(axis=0) + 1e-9)
    table[edited] += typical[:, None] * by_edit

    def logits_of(window: Dataset) -> Floats:
        inputs, _, hits = _evidence(window, supervision)
        found: Floats = inputs @ by_row + hits @ by_cue + offsets
        found += window.features[:, edited].sign() @ by_edit
        return found

    return Start(table / lengths[rows].mean(), logits + offsets, logits_of)


def _evidence(dataset: Dataset, supervision: Supervision) -> tuple[csr_array, Floats, csr_array]:
    """The encoder's inputs in rows that sum to 1, what they summed to, and the cues' hits."""
    inputs = dataset.features @ dataset.term_rows
    lengths = np.maximum(inputs.sum(axis=1), 1e-9)
    inputs.data /= lengths.repeat(np.diff(inputs.indptr))
    hits = dataset.counts[:, dataset.topic_words.searchsorted(supervision.cue_terms)]
    hits.data = 1 + np.log(hits.data)
    return inputs, lengths, hits


class _NaiveBayes:
    def __init__(self, inputs: csr_array, banned: Sequence[Ints]) -> None:
        """inputs: [documents, table rows], each row summing to 1; banned: rows for each topic."""
        self._inputs = inputs
        self._banned = banned
        background = np.sqrt(inputs.sum(axis=0) + 1e-9)
        sparsity = len(background) * len(banned) / inputs.nnz
        self._smoothing = _SMOOTHING * sparsity * background / background.sum()

    def fit(self, members: Floats) -> Floats:
        """[topics, documents] to each row's evidence for each topic, [topics, table rows]."""
        totals = np.ascontiguousarray(members @ self._inputs)
        probs = totals / (totals.sum(axis=1, keepdims=True) + 1e-9) + self._smoothing
        evidence: Floats = np.log(probs)
        for topic, rows in enumerate(self._banned):
            evidence[topic, rows] = evidence[:, rows].min(axis=0)
        evidence -= evidence.mean(axis=0)
        # A term that one topic has to itself counts for more than one that several share.
        focus = probs.max(axis=0) / probs.sum(axis=0)
        evidence *= _EVIDENCE * focus / np.average(focus, weights=totals.sum(axis=0) + 1e-9)
        return evidence

    def logits(self, table: Floats) -> Floats:
        return np.ascontiguousarray(table @ self._inputs.T)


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


def _table_rows(dataset: Dataset, term_ids: Sequence[int]) -> Ints:
    rows: Ints = dataset.term_rows[np.array(term_ids, int)].indices
    return rows


def _edited_keywords(dataset: Dataset) -> tuple[Ints, Floats]:
    """The terms that fine-tunes added or banned, and their log-odds [terms, topics]."""
    odds: dict[int, Floats] = defaultdict(lambda: np.zeros(len(dataset.topics), np.float32))
    for number, topic in enumerate(dataset.topics):
        for sign, keywords in ((-1, topic.banned_keywords), (1, topic.keywords)):
            for keyword in topic.keyword_edits.keys() & keywords:
                for term in dataset.keyword_terms[keyword]:
                    odds[term][number] = sign * _EDITED_ODDS
    terms = sorted(odds)
    rows = np.array([odds[term] for term in terms], np.float32)
    return np.array(terms, int), rows.reshape(-1, len(dataset.topics))


def _honour_keywords(table: Floats, dataset: Dataset, terms: Sequence[TopicTerms]) -> None:
    """Whatever the corpus says, a keyword on its own points to its topic."""
    owners: dict[int, list[int]] = {}
    for topic, own in enumerate(terms):
        for forms in own.keywords:
            owners.setdefault(forms[0], []).append(topic)
    for term, topics in owners.items():
        rows = dataset.term_rows[[term]]
        [evidence] = rows @ table
        rival = np.delete(evidence, topics).max(initial=-np.inf)
        table[term, topics] += np.maximum(rival + _EVIDENCE / 2 - evidence[topics], 0)


def _unseeded_offsets(logits: Floats, supervision: Supervision, missed: Floats) -> Floats:
    """What to add to each unseeded topic's logit for it to win as many documents as it holds."""
    best = logits[:, supervision.guided].max(axis=1)
    offsets = np.zeros(logits.shape[1], np.float32)
    for topic in np.flatnonzero(~supervision.guided):
        offsets[topic] = -np.quantile(logits[:, topic] - best, 1 - missed[:, topic].mean())
    return offsets
