"""A first guess at each document's topics, so that training starts near a good optimum.

Spherical k-means on the corpus's own embeddings finds the broad themes, and naive Bayes then
refines them word by word. Throughout, a document may join only its allowed topics.

shares, allowed: [documents, topics]
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import softmax

from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.embeddings import embed_documents, train_embeddings, unit_rows

_EMBEDDED_DOCUMENTS = 15_000
_MEANS_ROUNDS, _BAYES_ROUNDS = 20, 8
# The factor on cosines, and how many independent words a document counts for in naive Bayes.
_SHARPNESS, _EVIDENCE = 12, 6
_SMOOTHING = 0.3
# A labelled document counts for this many that are not.
_LABELLED_WEIGHT = 3


class NaiveBayes(NamedTuple):
    """The naive Bayes model that made a guess, for the corpus's other shards."""

    log_probs: Floats  # [topic words, topics]
    sizes: Floats  # [topics], see _balanced

    def guess(self, shard: Dataset, allowed: Mask) -> Floats:
        features = _summing_to_one(shard.features[shard.training][:, shard.topic_words])
        return self.shares(features, _barred(allowed), _labelled(shard))

    def shares(self, features: csr_array, barred: Floats, labelled: Mask) -> Floats:
        shares: Floats = softmax(_EVIDENCE * (features @ self.log_probs) + barred, axis=1)
        if labelled.any() and not labelled.all():
            shares[~labelled] = _balanced(shares[~labelled], self.sizes)
        return shares


def guess_topics(dataset: Dataset, allowed: Mask, random_seed: int) -> tuple[Floats, NaiveBayes]:
    """The shares of the training documents, whose allowed topics are given."""
    shares: Floats = (allowed / allowed.sum(axis=1, keepdims=True)).astype(np.float32)
    labelled = _labelled(dataset)
    has_label = np.array([topic.label is not None for topic in dataset.topics])
    is_plain = has_label.sum() == len(has_label) == dataset.labels.shape[1]
    if is_plain and labelled.all():
        uniform = np.zeros((len(dataset.topic_words), len(has_label)), np.float32)
        return shares, NaiveBayes(uniform, shares.sum(axis=0))
    features = dataset.features[dataset.training][:, dataset.topic_words]
    barred = _barred(allowed)
    if is_plain and labelled.any():
        shares *= labelled[:, None]
    else:
        shares = _k_means(dataset, features, barred, labelled, random_seed)
    sizes = shares[labelled].sum(axis=0) + 3 * has_label
    weights = np.where(labelled, np.float32(_LABELLED_WEIGHT), np.float32(1))[:, None]
    features = _summing_to_one(features)
    background = np.sqrt(features.sum(axis=0) + 1e-9)[:, None]
    background *= _SMOOTHING / background.sum()
    for _ in range(_BAYES_ROUNDS):
        totals = features.T @ (shares * weights)
        naive_bayes = NaiveBayes(np.log(totals / (totals.sum(axis=0) + 1e-9) + background), sizes)
        shares = naive_bayes.shares(features, barred, labelled)
    return shares, naive_bayes


def _labelled(dataset: Dataset) -> Mask:
    labelled: Mask = np.diff(dataset.labels.indptr)[dataset.training] > 0
    return labelled


def _barred(allowed: Mask) -> Floats:
    return np.where(allowed, np.float32(0), np.float32(-np.inf))


def _summing_to_one(features: csr_array) -> csr_array:
    return sparse.diags_array(1 / np.maximum(features.sum(axis=1), 1e-9)) @ features


def topic_log_probs(counts: csr_array, shares: Floats) -> Floats:
    """[topics, columns]: each topic's counts, smoothed towards those of the whole corpus."""
    totals = (counts.T @ shares).T
    background = (totals.sum(axis=0) + 1) / (totals.sum() + totals.shape[1])
    smoothed = totals + 0.05 * (totals.sum(axis=1, keepdims=True) + 1) * background
    log_probs: Floats = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))
    return log_probs


def _k_means(
    dataset: Dataset, features: csr_array, barred: Floats, labelled: Mask, random_seed: int
) -> Floats:
    """A topic with words, from the version that this one follows, starts from them."""
    random = np.random.default_rng(random_seed)
    sample = features[random.permutation(len(barred))[:_EMBEDDED_DOCUMENTS]]
    # Fine dimensions hold what sets single documents apart, and not what groups them.
    embeddings = train_embeddings(sample, min(2 * barred.shape[1] + 4, 128), random_seed)
    vectors = embed_documents(features, embeddings)
    shares = softmax(5 * random.random(barred.shape, np.float32) + barred, axis=1)
    centres = unit_rows((shares * np.where(labelled, 1, 1e-3)[:, None]).T @ vectors)
    columns = {word: column for column, word in enumerate(dataset.topic_word_texts())}
    common = unit_rows(sample @ embeddings).mean(axis=0)
    for centre, topic in zip(centres, dataset.topics, strict=True):
        if known := [(columns[word], prob) for word, prob in topic.words if word in columns]:
            places, probs = zip(*known, strict=True)
            centre[:] = unit_rows(unit_rows(np.sqrt([probs]) @ embeddings[list(places)]) - common)
    weights = np.where(labelled, np.float32(_LABELLED_WEIGHT), np.float32(1))[:, None]
    for _ in range(_MEANS_ROUNDS):
        shares = softmax(_SHARPNESS * (vectors @ centres.T) + barred, axis=1)
        centres = unit_rows((shares * weights).T @ vectors)
    found: Floats = shares
    return found


def _balanced(shares: Floats, sizes: Floats) -> Floats:
    """Moved towards the proportions of `sizes`. Topics of size 0 have no label, and are let be."""
    totals, sized = shares.sum(axis=0) + 1e-9, sizes > 0
    wanted = sizes * (totals[sized].sum() / sizes.sum())
    moved = shares * np.where(sized, wanted / totals, 1).astype(np.float32)
    balanced: Floats = moved / moved.sum(axis=1, keepdims=True)
    return balanced
