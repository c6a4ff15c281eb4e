"""Which topics a corpus gets, and what they learn where labels are missing."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.topics.allocation import plan_topics
from topicserve_trainer.train import train


@pytest.fixture
def trained(tmp_path):
    def trained(documents, **settings):
        store = Store(tmp_path, create=True)
        train(documents, "m", store, TrainSettings(**settings), device="cpu")
        return Engine.open(store, "m")

    return trained


def labels(engine, documents):
    return [result.label for result in engine.infer([d.text for d in documents])]


@pytest.mark.parametrize(("authors", "expected"), [(("A. Writer",), [6, 2, 1]), ((), [1, 1, 1])])
def test_with_authors_a_large_label_gets_several_topics(authors, expected):
    sizes = {"a": 9_000, "b": 2_500, "c": 10}
    documents = [Document("", "", (label,), authors) for label in Counter(sizes).elements()]
    topics = plan_topics(documents, [], TrainSettings(), [])
    assert list(Counter(topic.label for topic in topics).values()) == expected


def test_a_labels_topics_divide_its_themes(trained, sample):
    kept = [d for d in sample if d.labels[0] in ("Food", "Sports", "Science")]
    coarse = [d if d.labels == ("Science",) else replace(d, labels=("Life",)) for d in kept]
    engine = trained(coarse, topics=3)
    best = engine.score([d.text for d in kept]).logits.argmax(axis=1)
    food, sports = (best[[d.labels == (name,) for d in kept]] for name in ("Food", "Sports"))
    assert abs(np.mean(food == 0) - np.mean(sports == 0)) > 0.9
    assert [t.name.partition(": ")[0] for t in engine.info.topics] == ["Life", "Life", "Science"]


def test_a_few_labels_spread_to_the_other_documents(trained, sample):
    shown = {d.id for label in {d.labels for d in sample} for d in _of(sample, label)[:4]}
    engine = trained([d if d.id in shown else replace(d, labels=()) for d in sample])
    found = labels(engine, sample)
    assert np.mean([label in d.labels for label, d in zip(found, sample, strict=True)]) > 0.9


def test_a_topic_with_no_label_finds_what_the_labels_miss(trained, sample):
    food = _of(sample, ("Food",))
    others = [d for d in sample if d not in food]
    documents = [*others[::2], *(replace(d, labels=()) for d in others[1::2] + food)]
    engine = trained(documents, unlabelled_topics=1)
    assert labels(engine, food).count(None) > 0.9 * len(food)
    assert labels(engine, others).count(None) < 0.05 * len(others)


def test_a_signature_is_not_among_a_topics_words(trained, sample):
    signature = " Sent from my Zorblax handset, please excuse brevity and typos."
    signed = _of(sample, ("Food",))[::4]
    engine = trained([replace(d, text=d.text + signature * (d in signed)) for d in sample])
    [food] = (topic for topic in engine.info.topics if topic.label == "Food")
    assert not {"zorblax", "handset", "brevity"} & dict(food.words[:10]).keys()


def _of(documents, labels):
    return [document for document in documents if document.labels == labels]
