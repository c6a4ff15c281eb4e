"""Documents with several labels, from training to the SDK."""

import random

import pytest

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options
from topicserve_core.inference.tagging import tag
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.train import train

BOTH = "The coach praised the hockey team after the match. The recipe needs butter and an oven."


@pytest.fixture(scope="module")
def mixed(sample):
    """Every other document is joined to a second one."""
    others = random.Random(0).sample(sample, len(sample))
    return [
        Document(a.id, f"{a.text} {b.text}", tuple({*a.labels, *b.labels})) if i % 2 else a
        for i, (a, b) in enumerate(zip(sample, others, strict=True))
    ]


@pytest.fixture(scope="module")
def engine(mixed, server):
    store = Store(server.store)
    train(mixed, "mixed", store, device="cpu")
    return Engine.open(store, "mixed")


def test_each_label_has_a_probability_and_a_threshold(engine):
    assert engine.info.multi_label and engine.info.calibrated
    assert len(engine.info.thresholds) == 6
    assert engine.info.scores["micro_f1"] > 0.9
    both, one = engine.infer([BOTH, BOTH.split(".")[0]], Options(top_k=None))
    assert (set(both.selected), one.selected) == ({"Sports", "Food"}, ("Sports",))
    assert sum(score for _, score in both.labels[:2]) > 1.3
    assert sum(weight for _, weight in both.topics) == pytest.approx(1)
    assert both.topics[1][1] > 0.3


def test_top_k_hides_no_selected_label_and_abstaining_selects_none(engine):
    [row] = tag(engine, [Document("a", BOTH)], Options(top_k=1))
    assert [label["selected"] for label in row["labels"]] == [True, True]
    assert engine.infer([BOTH], Options(min_confidence=1))[0].selected == ()


@pytest.mark.parametrize(("model", "count"), [("mixed", 2), ("news", 1)])
def test_the_sdk_says_which_labels_apply(engine, client, model, count):
    [result] = client.infer_topics(model, [BOTH])
    selected = [label.name for label in result.labels if label.selected]
    assert len(selected) == count and selected[0] == result.label


@pytest.mark.parametrize("settings", [{"preset": "paper", "epochs": 30}, {"topics": 9}])
def test_other_settings_select_several_too(mixed, tmp_path, settings):
    store = Store(tmp_path, create=True)
    manifest = train(mixed, "m", store, TrainSettings(**settings), device="cpu").manifest
    assert manifest.scores["micro_f1"] > 0.85


def test_a_few_stray_second_labels_change_nothing(sample, mixed, tmp_path):
    store, settings = Store(tmp_path, create=True), TrainSettings(epochs=1)
    assert not train(mixed[:6] + sample[6:], "m", store, settings).manifest.multi_label
