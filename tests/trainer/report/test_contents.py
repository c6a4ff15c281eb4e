"""What a report says, checked against the engine and the corpus."""

import html
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.support import SAMPLE_SEEDS, topicserve
from topicserve_core.corpus import Document, clean_names
from topicserve_core.engine import Engine
from topicserve_core.store.prune import prune
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.evaluation.predictions import Predictions
from topicserve_trainer.report import sample as sampling
from topicserve_trainer.report.contents import gather
from topicserve_trainer.report.labels import check_labels
from topicserve_trainer.report.page import render
from topicserve_trainer.train import train


@pytest.fixture(scope="module")
def news(models):
    return gather(models, "news")


@pytest.fixture(scope="module")
def seeded(models):
    return gather(models, "seeded@2")


def keyword_stats(report, topic):
    [id] = [t.id for t in report.manifest.topics if t.name == topic]
    return {seed.keyword: seed for seed in report.keywords[id]}


def test_the_command_writes_no_documents_text(trained_store, sample, tmp_path):
    output = tmp_path / "news.html"
    done = topicserve("report", "news", "--store", trained_store, "--output", output)
    assert done.returncode == 0, done.stderr
    page = html.unescape(output.read_text(encoding="utf-8"))
    assert page.count("news-") >= 18
    assert not any(document.text[:40] in page for document in sample)
    assert str(trained_store) not in page


def test_excerpts_are_of_the_documents_named(models, sample):
    report = gather(models, "news", include_text=True)
    page, texts = html.unescape(render(report)), {d.id: d.text for d in sample}
    assert all(texts[d.id][:100] in page for card in report.cards for d in card.documents)
    assert "Holds excerpts" in page


def test_typical_documents_and_top_authors_belong_to_their_topic(news, sample):
    for card in news.cards:
        own = [document for document in sample if card.topic.label in document.labels]
        assert len({d.id for d in card.documents} & {d.id for d in own}) == 3
        assert card.authors
        assert {a.name for a in card.authors} <= {name for d in own for name in d.authors}


@pytest.mark.parametrize(("model", "embedded"), [("news", False), ("awkward", True)])
def test_the_map_puts_words_and_authors_beside_their_topic(models, model, embedded):
    found = gather(models, model).map
    kinds, topics = (np.array([getattr(p, f) for p in found.points]) for f in ("kind", "topic"))
    places = np.array(found.positions)
    distances = np.linalg.norm(places[:, None] - places[kinds == "topic"], axis=2)
    beside = topics[kinds == "topic"][distances.argmin(axis=1)] == topics
    assert found.embedded == embedded
    assert min(beside[kinds == "word"].mean(), beside[kinds == "author"].mean()) > 0.75


@pytest.mark.parametrize("backbone", ["ecrtm", "scholar"])
def test_other_backbones_with_several_labels_to_a_document(store, sample, backbone):
    documents = [
        replace(a, text=f"{a.text} {b.text}", labels=clean_names(a.labels + b.labels))
        for a, b in pairwise(sample)
    ]
    train(documents, "pairs", store, TrainSettings(backbone=backbone, epochs=3), device="cpu")
    report = gather(store, "pairs")
    assert report.map.embedded == (backbone == "ecrtm")
    assert report.labels.quality.accuracy == pytest.approx(report.manifest.scores["accuracy"])
    assert "micro F1" in render(report)


def test_label_figures_are_of_the_held_out_documents(news):
    scores, check = news.manifest.scores, news.labels
    assert sum(cell.documents for cell in check.cells) == scores["held_out_labelled"]
    right = sum(cell.documents for cell in check.cells if cell.given == cell.predicted)
    assert right / check.documents == pytest.approx(scores["accuracy"])
    gap = sum(band.documents * abs(band.accuracy - band.confidence) for band in check.bins)
    assert gap / check.documents == pytest.approx(scores["calibration_error"], abs=0.005)


def test_the_matrix_counts_each_labelled_document_once():
    given = [("a",), ("a",), ("a", "b"), ("c",), ("b",), ()]
    scores = np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.96, 0.04], [0, 0], [1, 0]])
    topics = np.array([0, 1, 1, 0, -1, 0])
    predictions = Predictions(["a", "b"], scores, scores > 0.5, topics, topics == -1)
    check = check_labels(predictions, [Document("", "", labels) for labels in given])
    assert check.labels == ["a", "b", "c"]
    assert sorted(check.cells) == [(0, 0, 1), (0, 1, 1), (1, -1, 1), (1, 1, 1), (2, 0, 1)]
    assert check.rows == [
        ("c", 1, None, 0, "a", 1),
        ("a", 3, 1 / 2, 1 / 3, "b", 1),
        ("b", 2, 1 / 2, 1 / 2, "", 0),
    ]
    assert {(0.0, 1 / 2, 4), (0.7, 2 / 3, 3), (0.95, 0, 1)} < set(check.thresholds)


def test_authors_of_one_topic_are_adjacent_and_alike(news):
    topics = np.array(news.authors.topics)
    assert np.count_nonzero(np.diff(topics)) == len(set(topics)) - 1
    same, others = topics[:, None] == topics, ~np.eye(len(topics), dtype=bool)
    for matrix in map(np.array, (news.authors.by_topics, news.authors.by_words)):
        assert np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)
        assert matrix[same & others].mean() > 2 * matrix[~same].mean()


def test_each_keyword_is_judged_by_the_documents_that_hold_it(seeded, models, sample):
    seeds = keyword_stats(seeded, "Sports")
    holders = [d.text for d in sample if "football" in d.text.lower()]
    labels = [result.label for result in Engine.open(models, "seeded@2").infer(holders)]
    assert (seeds["football"].verdict, seeds["football"].documents) == ("took", len(holders))
    assert seeds["football"].share == pytest.approx(labels.count("Sports") / len(labels))
    assert seeds["goals"].documents > sum("goals" in d.text for d in sample)
    assert seeds["zzzq"].verdict == "not found"
    assert seeds["hotels"].rival.name == "</script>Away"


def test_a_fine_tunes_edits_are_listed(seeded):
    changed = {change.before.name: change for change in seeded.changes.topics if change.before}
    assert changed["Sports"].keywords == (["goals", "zzzq", "<b>$x$</b>", "hotels"], ["athlete"])
    assert changed["Food"].banned.added == ["minutes"]
    assert changed["Travel"].after.name == "</script>Away"
    assert seeded.changes.compared == seeded.manifest.scores["held_out_documents"]


def test_a_retrain_is_compared_on_the_same_documents(models):
    changes = gather(models, "awkward").changes
    assert [change.after.name for change in changes.topics if not change.before] == ["007"]
    before, after = changes.scores["accuracy"]
    assert before < 0.9 < after
    assert changes.moves[0].target.name == "007"


def test_a_pruned_parent_is_said_to_be_gone(models, tmp_path):
    store = Store(shutil.copytree(models.objects.location, tmp_path / "store"))
    assert prune(store, "awkward", keep=1).versions == [1]
    assert "no longer has that version" in render(gather(store, "awkward"))


def test_a_model_that_keeps_no_documents(store, sample):
    settings = TrainSettings(kind="s2vntm", keep_documents=False)
    train(sample, "bare", store, settings, seeded=read_seeds(SAMPLE_SEEDS), device="cpu")
    report = gather(store, "bare", include_text=True)
    assert "keeps no documents" in report.warnings[0]
    assert report.labels is None and not report.has_text
    assert all(card.documents for card in report.cards if card.topic.label)
    assert keyword_stats(report, "Food")["recipe"].verdict == "took"
    assert "held-out accuracy" in render(report)


def test_a_store_that_is_only_for_serving(store, tmp_path):
    shutil.rmtree(tmp_path / "store" / "training")
    report = gather(store, "plain")
    assert "missing" in report.warnings[0]
    assert "Typical documents" not in render(report)


def test_a_large_corpus_is_sampled(models, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_DOCUMENTS", 100)
    assert "a random 100" in render(gather(models, "news"))


def test_a_handful_of_documents_by_one_author(store, sample):
    documents = [replace(document, authors=("Ada",)) for document in sample[:5]]
    train(documents, "few", store, device="cpu")
    report = gather(store, "few")
    assert report.labels is None and report.authors is None
    assert "Ada" in render(report)
