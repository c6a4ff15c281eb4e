"""Word embeddings on the unit sphere, trained on the corpus alone.

Words are close when they occur in the same documents: the embeddings are a truncated SVD of the
weighted document-word matrix.
"""

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Floats, Ints
from topicserve_trainer.data.dataset import Dataset

_POWER_ITERATIONS = 2
_OVERSAMPLING = 16


def word_features(dataset: Dataset, rows: Ints | None = None) -> csr_array:
    """TF-IDF [documents, topic words], of the training documents unless `rows` are given."""
    return dataset.features[dataset.training if rows is None else rows][:, dataset.topic_words]


def train_embeddings(features: csr_array, dimension: int, random_seed: int = 0) -> Floats:
    """[documents, words] of TF-IDF to [words, dimension]. A word in no document gets zeros."""
    rng = np.random.default_rng(random_seed)
    basis = rng.standard_normal((features.shape[1], dimension + _OVERSAMPLING), np.float32)
    for _ in range(_POWER_ITERATIONS + 1):
        basis, strengths = _principal_axes(features.T @ (features @ basis))
    # `strengths` are squared singular values. Their fourth root balances broad and fine themes.
    return unit_rows(basis[:, :dimension] * strengths[:dimension] ** 0.25)


def extend_embeddings(features: csr_array, embeddings: Floats) -> Floats:
    """Fill each all-zero row with the mean direction of the documents that hold that word."""
    missing = np.flatnonzero(~embeddings.any(axis=1))
    extended = embeddings.copy()
    if len(missing):
        extended[missing] = unit_rows(
            features[:, missing].T @ embed_documents(features, embeddings)
        )
    return extended


def embed_documents(features: csr_array, embeddings: Floats) -> Floats:
    """Centred unit vectors. A document with no word gets zeros."""
    vectors = unit_rows(features @ embeddings)
    return unit_rows(vectors - vectors.mean(axis=0) * vectors.any(axis=1, keepdims=True))


def unit_rows(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def _principal_axes(tall: Floats) -> tuple[Floats, Floats]:
    """Left singular vectors and values, largest first; zeros beyond the matrix's rank.

    Going through the small Gram matrix makes this twice as quick as sklearn's randomized_svd.
    """
    tall = tall.astype(np.float64)
    squares, rotation = np.linalg.eigh(tall.T @ tall)
    squares, rotation = squares[::-1], rotation[:, ::-1]
    values = np.sqrt(np.where(squares > 1e-11 * squares[0], squares, 0))
    axes = tall @ np.divide(rotation, values, out=np.zeros_like(rotation), where=values > 0)
    return axes.astype(np.float32), values
