"""The numerical routines that both models share, against reference values."""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from topicserve_trainer.nn.kmeans import spherical_kmeans
from topicserve_trainer.nn.losses import margin_cross_entropy, margin_loss
from topicserve_trainer.nn.naive_bayes import NaiveBayes
from topicserve_trainer.nn.ridge import ridge, ridge_cg
from topicserve_trainer.nn.sparse import SparseMatrix


def test_every_ridge_solver_gives_sklearns_coefficients():
    random = np.random.default_rng(0)
    inputs, targets, weights = (random.random((30, n), np.float32) for n in (4, 2, 1))
    expected = Ridge(2, fit_intercept=False).fit(inputs, targets, weights[:, 0]).coef_.T
    for found in (
        ridge(inputs, targets, 2, weights),
        ridge(csr_array(inputs), targets, 2, weights),
        ridge_cg(SparseMatrix(csr_array(inputs)), targets, 2, weights, steps=8),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_naive_bayes_counts_terms_by_posterior_and_keeps_to_the_allowed_topics():
    inputs = SparseMatrix(csr_array(np.array([[1, 0], [0.5, 0.5], [0, 1]], np.float32)))
    bayes = NaiveBayes(inputs, np.array([[True, True, True], [True, False, True]]))
    probs, counts = bayes.m_step(np.array([[1.0, 1, 0], [0, 0, 1]]), smoothing=0.2)
    assert counts.tolist() == [[1.5, 0.5], [0, 1]]
    np.testing.assert_allclose(probs, [[0.85, 0.35], [0.1, 1.1]], rtol=1e-6)
    logits = bayes.logits(np.log(probs))
    assert logits.argmax(axis=0).tolist() == [0, 0, 1] and logits[1, 1] == -np.inf


def test_kmeans_moves_a_centre_to_its_vectors_and_inertia_keeps_one_with_none():
    vectors, centres = np.array([[1, 0], [0, 1.0]]), np.array([[1, 0], [-0.6, -0.8]])
    found = spherical_kmeans(vectors, centres, lambda c: np.eye(2)[c.argmax(axis=1)], 3, 1e-3)
    np.testing.assert_allclose(found, [[0.5**0.5] * 2, [-0.6, -0.8]], atol=1e-6)


def test_the_margin_loss_is_on_the_mass_and_the_cross_entropy_on_each_column():
    logits = torch.tensor([[2.0, 2, 0]] * 2)
    allowed = torch.tensor([[True, True, False], [False, False, False]])
    assert margin_loss(logits, allowed, 2).tolist() == pytest.approx([np.log(1.5), 0])
    assert margin_cross_entropy(logits, allowed, 2).tolist() == pytest.approx([2 * np.log(3), 0])
