"""A first guess at each document's topic, so that training starts near a good optimum."""

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.arrays import Floats, Ints, Mask
from topicserve_trainer.dataset import Dataset

_CLUSTERED_DOCUMENTS = 30_000
_ROUNDS = 12


def cluster(dataset: Dataset, allowed: Mask, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Spherical k-means in which a document may join only its allowed topics.

    Returns the rows that were clustered and the topic of each. A topic that already has words,
    from the version that this one follows, starts from them and so keeps its meaning.

    allowed: [documents, topics]
    """
    rows = random.permutation(dataset.training)[:_CLUSTERED_DOCUMENTS]
    vectors, allowed = dataset.features[rows][:, dataset.topic_words], allowed[rows]
    # Documents that are confined to a few topics say what those topics are about.
    draws = random.random(allowed.shape) * allowed
    centres = _centres(vectors, draws.argmax(axis=1), allowed, confined_only=True)
    columns = {word: column for column, word in enumerate(dataset.topic_word_texts())}
    for centre, topic in zip(centres, dataset.topics, strict=True):
        if known := [(columns[word], prob) for word, prob in topic.words if word in columns]:
            places, probs = zip(*known, strict=True)
            centre[:] = 0
            centre[list(places)] = np.sqrt(probs) / np.sqrt(sum(probs))
    for _ in range(_ROUNDS):
        assigned: Ints = np.where(allowed, vectors @ centres.T, -1).argmax(axis=1)
        centres = _centres(vectors, assigned, allowed, confined_only=False)
    return rows, assigned


def topic_log_probs(counts: csr_array, assigned: Ints, topic_count: int) -> Floats:
    """[topics, columns]: each topic's counts, smoothed towards those of the whole corpus."""
    totals = topic_totals(counts, assigned, np.ones(len(assigned)), topic_count)
    background = (totals.sum(axis=0) + 1) / (totals.sum() + totals.shape[1])
    smoothed = totals + 0.05 * (totals.sum(axis=1, keepdims=True) + 1) * background
    log_probs: Floats = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))
    return log_probs


def topic_totals(matrix: csr_array, assigned: Ints, weights: Floats, topic_count: int) -> Floats:
    """[topics, columns]: the weighted sum of each topic's rows."""
    places = (assigned, np.arange(len(assigned)))
    members = csr_array((weights.astype(np.float32), places), (topic_count, len(assigned)))
    totals: Floats = (members @ matrix).toarray()
    return totals


def _centres(vectors: csr_array, assigned: Ints, allowed: Mask, *, confined_only: bool) -> Floats:
    weights = np.where(allowed.all(axis=1), 1e-3 if confined_only else 1.0, 1.0)
    totals = topic_totals(vectors, assigned, weights, allowed.shape[1])
    centres: Floats = totals / np.maximum(np.linalg.norm(totals, axis=1, keepdims=True), 1e-9)
    return centres
