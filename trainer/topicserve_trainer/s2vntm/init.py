"""The seeded initialization: the encoder copies a linear classifier fitted to weak labels."""

from collections import defaultdict

import numpy as np
from scipy.sparse import csr_array, hstack

from topicserve_core.io.arrays import Floats, Ints
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.sparse import SparseMatrix
from topicserve_trainer.s2vntm.classifiers import apply_bans, fit_naive_bayes, fit_regression
from topicserve_trainer.s2vntm.presets import Hyperparameters
from topicserve_trainer.s2vntm.weak_labels import WeakLabels

# The log-odds by which a keyword on its own wins, and by which a topic with no documents loses.
_MARGIN = 2.25
# The log-odds of a keyword that a fine-tune added or banned, whatever the corpus says.
_EDITED_ODDS = 5.0


class SeededClassifier:
    """A weighted sum of naive Bayes and a ridge regression, plus log-odds for the keywords."""

    def fit(
        self, dataset: Dataset, weak: WeakLabels, unseeded: Floats, preset: Hyperparameters
    ) -> tuple[Floats, Floats]:
        """A term table [table rows, topics] that approximates it, and the dataset's logits.

        unseeded: [the weak labels' documents, topics], from SeedCoverage.unseeded_shares
        """
        rows, (edited_terms, edit_odds) = weak.rows, _edited_keywords(dataset)
        self._seed_terms, self._edited_terms = weak.seed_terms, edited_terms
        inputs, lengths, hits = self._features(dataset)
        fitted, seed_hits = SparseMatrix(inputs[rows]), hits[rows][:, : len(weak.seed_terms)]
        banned = [dataset.term_rows[np.array(t.banned, int)].indices for t in dataset.topic_terms]
        table, seed_odds = fit_naive_bayes(fitted, seed_hits, weak, unseeded, banned, preset)
        logits = fitted @ table + seed_hits @ seed_odds
        logits += _unseeded_offsets(logits, weak, unseeded)
        regression = fit_regression(fitted, logits, weak)
        apply_bans(regression.T, banned)
        self._table = preset.bayes_weight * table + preset.regression_weight * regression
        _enforce_keywords(self._table, dataset)
        self._odds = np.vstack([preset.bayes_weight * seed_odds, edit_odds])
        logits = inputs @ self._table + hits @ self._odds
        self._offsets = _unseeded_offsets(logits[rows], weak, unseeded)

        # Inputs sum to 1, so an offset on every row of the table is an offset on every document.
        table = self._table + self._offsets
        # A keyword's odds are the same in any document, which its row can match only on average.
        terms = np.concatenate([weak.seed_terms, edited_terms])
        scale = (lengths @ hits) / (dataset.features[:, terms].sum(axis=0) + 1e-9)
        np.add.at(table, terms, scale[:, None] * self._odds)
        return table / lengths[rows].mean(), logits + self._offsets

    def predict(self, shard: Dataset) -> Floats:
        """Topic logits, [documents, topics]."""
        inputs, _, hits = self._features(shard)
        logits: Floats = inputs @ self._table + hits @ self._odds + self._offsets
        return logits

    def _features(self, dataset: Dataset) -> tuple[csr_array, Floats, csr_array]:
        """L1-normalised encoder inputs, their norms, and hits [documents, seeds + edited terms]."""
        inputs = dataset.features @ dataset.term_rows
        lengths = np.maximum(inputs.sum(axis=1), 1e-9)
        inputs.data /= lengths.repeat(np.diff(inputs.indptr))
        hits = dataset.counts[:, dataset.topic_words.searchsorted(self._seed_terms)]
        hits.data = 1 + np.log(hits.data)
        edit_hits = dataset.features[:, self._edited_terms].sign()
        return inputs, lengths, hstack([hits, edit_hits], format="csr")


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


def _enforce_keywords(table: Floats, dataset: Dataset) -> None:
    """Whatever the corpus says, a keyword on its own points to its topic."""
    owners: dict[int, list[int]] = {}
    for topic, own in enumerate(dataset.topic_terms):
        for forms in own.keywords:
            owners.setdefault(forms[0], []).append(topic)
    for term, topics in owners.items():
        [logits] = dataset.term_rows[[term]] @ table
        best_other = np.delete(logits, topics).max(initial=-np.inf)
        table[term, topics] += np.maximum(best_other + _MARGIN - logits[topics], 0)


def _unseeded_offsets(logits: Floats, weak: WeakLabels, unseeded: Floats) -> Floats:
    """What to add to each unseeded topic's logit for it to win its share of the documents."""
    best = logits[:, weak.seeded].max(axis=1)
    offsets = np.zeros(logits.shape[1], np.float32)
    for topic in np.flatnonzero(~weak.seeded):
        shares = unseeded[:, topic]
        offsets[topic] = -np.quantile(logits[:, topic] - best, 1 - shares.mean())
        offsets[topic] -= _MARGIN * (shares.sum() < 1)
    return offsets
