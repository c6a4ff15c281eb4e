"""Fine-tuning a model that was trained from seed keywords alone."""

import shutil

import pytest

from tests.cuda import assert_cuda_has_kernels
from tests.support import SAMPLE_SEEDS
from tests.trainer.finetune.test_finetune import HOCKEY, ids, labels, tune
from topicserve_core.corpus import Document
from topicserve_core.errors import InvalidInput
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.train import train


def train_from_seeds(sample, store):
    settings = TrainSettings(kind="s2vntm", ignore_labels=True)
    return train(sample, "news", store, settings, seeded=read_seeds(SAMPLE_SEEDS), device="cpu")


@pytest.fixture(scope="module")
def seeded_store(tmp_path_factory, sample):
    store = Store(tmp_path_factory.mktemp("seeded"))
    train_from_seeds(sample, store)
    return store.objects.root


@pytest.fixture
def store(seeded_store, tmp_path):
    return Store(shutil.copytree(seeded_store, tmp_path / "store"))


def test_cuda_has_a_kernel_for_every_operator(store):
    assert_cuda_has_kernels(store.bundle(store.manifest("news")).path)


def test_a_single_document_gets_its_label_be_it_old_or_new(store, sample):
    food = next(d.text for d in sample if d.labels == ("Food",))
    weather = "Blizzard and hailstorm warnings: snowdrifts and sleet are forecast."
    assert tune(store, [Document("", food, ("Travel",))]).live
    assert tune(store, [Document("", weather, ("Weather",), ("Nim Cloudwhistle",))]).live
    assert labels(store, food, weather, HOCKEY) == ["Travel", "Weather", "Sports"]
    assert ids(store) == ids(store, "news@1") | {"Weather": 8}


def test_keywords_overrule_the_corpus_until_they_are_removed(store):
    texts = ["The new telescope is late", "The oven is hot", "Zymurgy"]
    assert labels(store, *texts) == ["Science", "Food", None]
    add = [("Travel", ["telescopes", "zymurgy"])]
    assert tune(store, add_keywords=add, ban_keywords=[("Food", ["oven"])]).live
    telescope, oven, zymurgy = labels(store, *texts)
    assert (telescope, oven != "Food", zymurgy) == ("Travel", True, "Travel")
    tune(store, remove_keywords=[("Travel", ["telescopes"]), ("Food", ["oven"])])
    assert labels(store, *texts) == ["Science", "Food", "Travel"]


def test_one_request_adds_renames_merges_and_removes_topics(store):
    result = tune(
        store,
        add_topics=[("Hockey", ["hockey", "puck"])],
        rename_topics=[("Business", "Trade")],
        merge_topics=[("Health", "Science")],
        remove_topics=["Travel"],
    )
    assert result.live
    texts = [HOCKEY, "Investors sold shares in the company.", "Doctors treated their patients."]
    assert labels(store, *texts) == ["Hockey", "Trade", "Science"]
    assert store.manifest("news").labels == ["Sports", "Trade", "Science", "Food", "Hockey"]
    assert ids(store)["Trade"] == ids(store, "news@1")["Business"]


def test_a_keyword_that_swallows_the_corpus_does_not_go_live(store):
    result = tune(store, add_keywords=[("Travel", ["the", "and", "a"])])
    assert (result.live, store.aliases("news").live) == (False, 1)
    assert "keywords may be too common" in result.reason


def test_a_topic_with_no_usable_keyword_is_refused_by_name(store):
    with pytest.raises(InvalidInput, match="any keyword of 'Brewing'"):
        tune(store, add_topics=[("Brewing", ["zymurgy"])])


def test_small_batches_calibrate_and_neither_a_new_topic_nor_a_retrain_undoes_that(store, sample):
    tune(store, sample[:60])
    assert not store.manifest("news").calibrated
    assert "accuracy" not in store.manifest("news").scores
    tune(store, sample[60:120])
    assert store.manifest("news").calibrated
    assert tune(store, add_topics=[("Hockey", ["hockey", "puck"])]).live
    assert store.manifest("news").calibrated
    assert train_from_seeds(sample, store).manifest.calibrated
    assert ids(store, "news@5") == ids(store)


def test_mistakes_alone_do_not_calibrate(store, sample):
    food = [d for d in sample if d.labels == ("Food",)][:60]
    result = tune(store, [Document("", d.text, ("Travel",)) for d in food])
    version = f"news@{result.version}"
    assert not store.manifest(version).calibrated
    assert set(labels(store, *(d.text for d in food), model=version)) == {"Travel"}
