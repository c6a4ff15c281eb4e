"""The seeded start: a linear model grown from the keywords and labels, for the encoder to copy."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Floats, Ints
from topicserve_trainer.config.settings import Part
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.keywords import TopicTerms
from topicserve_trainer.s2vntm.bayes import grow_bayes, keep_out
from topicserve_trainer.s2vntm.products import Products
from topicserve_trainer.s2vntm.regression import regress
from topicserve_trainer.s2vntm.supervision import Supervision

# The weights of the two models, in a sum that is about as sure as it is right.
_BAYES_WEIGHT, _REGRESSION_WEIGHT = 0.4, 4.0
# The log-odds by which a keyword on its own wins, and by which a topic with no documents loses.
_LEAD = 2.25
# The log-odds of a keyword that a fine-tune added or banned, whatever the corpus thinks of it.
_EDITED_ODDS = 5.0


@dataclass(frozen=True)
class Start:
    # [table rows, topics]: topic logits are about inputs @ table.
    table: Floats
    # [documents, topics]: its topic logits for every document of the dataset.
    logits: Floats
    # The same, for another shard of the corpus.
    logits_of: Callable[[Dataset], Floats]


def seeded_start(
    dataset: Dataset,
    terms: Sequence[TopicTerms],
    supervision: Supervision,
    missed: Floats,
    without: Collection[Part] = (),
) -> Start:
    """`missed` is the part of each of the supervision's documents that unseeded topics hold."""
    rows = supervision.rows
    inputs, lengths, hits = _evidence(dataset, supervision)
    seen, seen_hits = Products(inputs[rows]), hits[rows]
    banned = [_table_rows(dataset, own.banned) for own in terms]
    table, by_cue = grow_bayes(seen, seen_hits, supervision, missed, banned, without)
    if "regression" not in without:
        logits = seen.by_row(table) + seen_hits @ by_cue
        logits += _unseeded_offsets(logits, supervision, missed)
        refined = regress(seen, logits, supervision)
        keep_out(refined.T, banned)
        table = _BAYES_WEIGHT * table + _REGRESSION_WEIGHT * refined
        by_cue *= _BAYES_WEIGHT
    _honour_keywords(table, dataset, terms)
    by_row = table.copy()
    edited, by_edit = _edited_keywords(dataset)
    holds_edited = dataset.features[:, edited].sign()
    logits = inputs @ by_row + hits @ by_cue + holds_edited @ by_edit
    offsets = _unseeded_offsets(logits[rows], supervision, missed)
    # Inputs here sum to 1, so what every row of the table gains, every document gains.
    table += offsets
    # A keyword's odds are the same in any document, which its row can match only on average.
    typical = (lengths @ hits) / (dataset.features[:, supervision.cue_terms].sum(axis=0) + 1e-9)
    np.add.at(table, supervision.cue_terms, typical[:, None] * by_cue)
    typical = (lengths @ holds_edited) / (dataset.features[:, edited].sum(axis=0) + 1e-9)
    table[edited] += typical[:, None] * by_edit

    def logits_of(shard: Dataset) -> Floats:
        inputs, _, hits = _evidence(shard, supervision)
        found: Floats = inputs @ by_row + hits @ by_cue + offsets
        found += shard.features[:, edited].sign() @ by_edit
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
        table[term, topics] += np.maximum(rival + _LEAD - evidence[topics], 0)


def _unseeded_offsets(logits: Floats, supervision: Supervision, missed: Floats) -> Floats:
    """What to add to each unseeded topic's logit for it to win as many documents as it holds."""
    best = logits[:, supervision.guided].max(axis=1)
    offsets = np.zeros(logits.shape[1], np.float32)
    for topic in np.flatnonzero(~supervision.guided):
        held = missed[:, topic]
        offsets[topic] = -np.quantile(logits[:, topic] - best, 1 - held.mean())
        offsets[topic] -= _LEAD * (held.sum() < 1)
    return offsets
