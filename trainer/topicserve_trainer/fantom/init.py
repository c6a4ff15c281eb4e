"""FANToM's initialization: pseudo-labels, so that training starts near a good optimum.

Spherical k-means on the corpus's own embeddings finds the broad themes, and naive Bayes EM then
refines them word by word. Throughout, a labelled document may join only its labels' topics.

shares, allowed: [training documents, topics]
"""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import softmax
from torch import Tensor

from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.embeddings import (
    embed_documents,
    train_embeddings,
    unit_rows,
    word_features,
)
from topicserve_trainer.nn.kmeans import spherical_kmeans
from topicserve_trainer.nn.naive_bayes import NaiveBayes, log_mask
from topicserve_trainer.nn.sparse import SparseMatrix

_MAX_EMBEDDED_DOCUMENTS = 15_000
_KMEANS_ROUNDS, _EM_ROUNDS = 19, 8
_KMEANS_INVERSE_TEMPERATURE = 12
# Naive Bayes counts every document as this many independent words.
_EFFECTIVE_LENGTH = 6
_SMOOTHING = 0.3
# The weight of a labelled document, where an unlabelled one has 1.
_LABELLED_WEIGHT = 3


class PseudoLabeller:
    """Fitted on the corpus's first shard, and then applied to the others."""

    def fit_predict(self, dataset: Dataset, random_seed: int) -> Floats:
        allowed, labelled = _allowed_topics(dataset)
        shares: Floats = (allowed / allowed.sum(axis=1, keepdims=True)).astype(np.float32)
        has_label = np.array([topic.label is not None for topic in dataset.topics])
        one_topic_per_label = has_label.sum() == len(has_label) == dataset.labels.shape[1]
        self._log_probs = np.zeros((len(has_label), len(dataset.topic_words)), np.float32)
        self._sizes = shares.sum(axis=0)
        if one_topic_per_label and labelled.all():
            return shares
        features = word_features(dataset)
        weights = np.where(labelled, np.float32(_LABELLED_WEIGHT), np.float32(1))[:, None]
        if one_topic_per_label and labelled.any():
            shares *= labelled[:, None]
        else:
            shares = _cluster(dataset, features, weights, random_seed)
        self._sizes = shares[labelled].sum(axis=0) + 3 * has_label
        bayes = _naive_bayes(features, allowed)
        for _ in range(_EM_ROUNDS):
            self._log_probs = np.log(bayes.m_step((shares * weights).T, _SMOOTHING)[0])
            shares = self._e_step(bayes, labelled)
        return shares

    def predict(self, shard: Dataset) -> Floats:
        allowed, labelled = _allowed_topics(shard)
        return self._e_step(_naive_bayes(word_features(shard), allowed), labelled)

    def _e_step(self, bayes: NaiveBayes, labelled: Mask) -> Floats:
        shares: Floats = softmax(_EFFECTIVE_LENGTH * bayes.logits(self._log_probs), axis=0).T
        if labelled.any() and not labelled.all():
            shares[~labelled] = _rebalanced(shares[~labelled], self._sizes)
        return shares


def topic_log_probs(dataset: Dataset, shares: Floats) -> tuple[Tensor, Tensor]:
    """[topics, topic words] and [topics, authors], smoothed towards the whole corpus's."""

    def log_probs(counts: csr_array) -> Tensor:
        totals = (counts.T @ shares).T
        background = (totals.sum(axis=0) + 1) / (totals.sum() + totals.shape[1])
        smoothed = totals + 0.05 * (totals.sum(axis=1, keepdims=True) + 1) * background
        return torch.as_tensor(np.log(smoothed / smoothed.sum(axis=1, keepdims=True))).float()

    words = dataset.counts[dataset.training]
    words.data = 1 + np.log(words.data)
    return log_probs(words), log_probs(dataset.authors[dataset.training])


def _allowed_topics(dataset: Dataset) -> tuple[Mask, Mask]:
    """And which training documents have a label."""
    allowed = dataset.label_topics()[dataset.training]
    labelled = np.asarray(allowed.any(axis=1))
    return allowed | ~labelled[:, None], labelled


def _naive_bayes(features: csr_array, allowed: Mask) -> NaiveBayes:
    scales = sparse.diags_array(1 / np.maximum(features.sum(axis=1), 1e-9))
    return NaiveBayes(SparseMatrix(scales @ features), allowed.T)


def _cluster(dataset: Dataset, features: csr_array, weights: Floats, random_seed: int) -> Floats:
    """Soft k-means. A topic that has top words from the previous version starts at them."""
    allowed, labelled = _allowed_topics(dataset)
    random, mask = np.random.default_rng(random_seed), log_mask(allowed)
    sample = features[random.permutation(len(mask))[:_MAX_EMBEDDED_DOCUMENTS]]
    # Few dimensions: the later ones tell single documents apart, and not clusters.
    embeddings = train_embeddings(sample, min(2 * mask.shape[1] + 4, 128), random_seed)
    vectors = embed_documents(features, embeddings)
    shares = softmax(5 * random.random(mask.shape, np.float32) + mask, axis=1)
    centres = unit_rows((shares * np.where(labelled, 1, 1e-3)[:, None]).T @ vectors)
    columns = {word: column for column, word in enumerate(dataset.topic_word_texts())}
    common = unit_rows(sample @ embeddings).mean(axis=0)
    for centre, topic in zip(centres, dataset.topics, strict=True):
        if known := [(columns[word], prob) for word, prob in topic.words if word in columns]:
            places, probs = zip(*known, strict=True)
            centre[:] = unit_rows(unit_rows(np.sqrt([probs]) @ embeddings[list(places)]) - common)

    def assign(cosines: Floats) -> Floats:
        return np.asarray(softmax(_KMEANS_INVERSE_TEMPERATURE * cosines + mask, axis=1))

    centres = spherical_kmeans(vectors, centres, lambda c: assign(c) * weights, _KMEANS_ROUNDS)
    return assign(vectors @ centres.T)


def _rebalanced(shares: Floats, sizes: Floats) -> Floats:
    """Rescaled towards the proportions of `sizes`, but for unlabelled topics, whose size is 0."""
    totals, sized = shares.sum(axis=0) + 1e-9, sizes > 0
    wanted = sizes * (totals[sized].sum() / sizes.sum())
    moved = shares * np.where(sized, wanted / totals, 1).astype(np.float32)
    balanced: Floats = moved / moved.sum(axis=1, keepdims=True)
    return balanced
