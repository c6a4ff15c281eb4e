from dataclasses import replace

import pytest

from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.store.store import Store
from topicserve_trainer.evaluation.author_ranking import measure_author_ranking, score_rankings


@pytest.fixture(scope="module")
def news(trained_store):
    return Engine.open(Store(trained_store), "news")


def test_the_best_ranked_true_author_is_scored():
    ranking = [author_id(f"Author {i}") for i in range(1, 21)]
    bylines = [("Author 1",), ("Author 4", "AUTHOR 2"), ("Author 10",), ("Author 11",), ("Other",)]
    queries = [Document("", "", authors=byline) for byline in bylines]
    score = score_rankings(queries, [ranking] * 5, authors=20)
    assert score.mean_reciprocal_rank == pytest.approx((1 + 1 / 2 + 1 / 10 + 1 / 11) / 5)
    assert score.top_10_rate == 3 / 5


def test_training_documents_find_their_authors(news, sample):
    score = measure_author_ranking(news, sample)
    # Two of the sample's authors have one document each, and are not ranked.
    assert (score.authors, score.min_documents) == (22, 5)
    assert score.mean_reciprocal_rank > 0.95


def test_a_text_with_no_known_word_is_a_miss(news, sample):
    score = measure_author_ranking(news, [sample[0], replace(sample[0], text="zzyzx")])
    assert (score.queries, score.top_10_rate) == (2, 0.5)


def test_everyone_is_ranked_if_no_document_has_a_frequent_author(news, sample):
    rare = [replace(d, authors=("Tansy Flittermouse",)) for d in sample[:3]]
    score = measure_author_ranking(news, rare)
    assert (score.queries, score.authors, score.min_documents) == (3, 24, 1)


def test_there_is_no_score_without_known_authors(news, trained_store, sample):
    assert measure_author_ranking(news, [replace(sample[0], authors=("Stranger",))]) is None
    assert measure_author_ranking(Engine.open(Store(trained_store), "plain"), sample) is None
