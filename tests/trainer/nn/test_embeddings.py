import numpy as np
import pytest
from scipy.sparse import csr_array

from topicserve_trainer.nn.embeddings import embed_documents, extend_embeddings, train_embeddings

THEME_OF_WORD = np.arange(60) // 20


@pytest.fixture(scope="module")
def features():
    rng = np.random.default_rng(0)
    on_theme = rng.integers(3, size=(400, 1)) == THEME_OF_WORD
    return csr_array(rng.random(on_theme.shape) < np.where(on_theme, 0.3, 0.02), dtype=np.float32)


def nearest_other(embeddings):
    return (embeddings @ embeddings.T - 2 * np.eye(len(embeddings))).argmax(axis=1)


def test_words_of_one_theme_are_neighbours_on_the_sphere(features):
    embeddings = train_embeddings(features, 8)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-5)
    assert (THEME_OF_WORD[nearest_other(embeddings)] == THEME_OF_WORD).all()


def test_a_corpus_smaller_than_the_dimension_keeps_the_shape(features):
    tiny = features[:3]
    embeddings = train_embeddings(tiny, 50)
    assert embeddings.shape == (60, 50)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), tiny.sum(axis=0) > 0, atol=1e-5)


def test_new_words_join_their_theme_and_old_ones_stay(features):
    known = train_embeddings(features, 8)
    known[[0, 59]] = 0
    extended = extend_embeddings(features, known)
    np.testing.assert_array_equal(extended[1:59], known[1:59])
    assert THEME_OF_WORD[nearest_other(extended)[[0, 59]]].tolist() == [0, 2]


def test_an_empty_document_points_nowhere(features):
    documents = csr_array(np.vstack([features.toarray(), np.zeros(60, np.float32)]))
    assert not embed_documents(documents, train_embeddings(features, 8))[-1].any()
