from dataclasses import replace

import pytest
import torch

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotReady
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.train import train


@pytest.fixture
def empty(tmp_path):
    return Store(tmp_path / "empty", create=True)


def trained(documents, store, name="m", device="cpu", **settings):
    return train(documents, name, store, TrainSettings(**settings), device=device).manifest


@pytest.mark.parametrize(("labels", "authors"), [(True, False), (False, True)])
def test_labels_and_authors_are_each_optional(empty, sample, labels, authors):
    documents = [replace(d, labels=d.labels * labels, authors=d.authors * authors) for d in sample]
    manifest = trained(documents, empty)
    assert (len(manifest.labels), manifest.author_count) == (6 * labels, 24 * authors)
    assert any({"coach", "hockey"} & set(dict(topic.words[:10])) for topic in manifest.topics)


def test_the_same_seed_gives_the_same_model(store, sample):
    again = trained(sample, store, "again")
    assert again.bundle.checksums == store.manifest("news").bundle.checksums


def test_a_retrain_keeps_unlabelled_topics_and_the_split(store, sample):
    before = store.manifest("plain")
    documents = [replace(d, labels=(), authors=()) for d in sample[:300]]
    after = trained(documents, store, "plain", random_seed=7)
    old = {topic.id: topic for topic in before.topics}
    assert {(t.id, t.name) for t in after.topics} == {(t.id, t.name) for t in before.topics}
    for topic in after.topics:
        assert len(dict(topic.words[:10]).keys() & dict(old[topic.id].words[:10]).keys()) >= 4
    split = {document.id: document.held_out for document in store.documents(before)}
    assert all(d.held_out == split[d.id] for d in store.documents(after))


def test_unrelated_topics_get_new_ids(store):
    words = [[f"{stem}{letter}" for letter in "abcdefgh"] for stem in ("foo", "bar")]
    documents = [Document(str(i), " ".join(words[i % 2])) for i in range(30)]
    manifest = trained(documents, store, "plain", topics=2)
    assert min(t.id for t in manifest.topics) > max(t.id for t in store.manifest("plain").topics)


def test_labels_come_back_verbatim(empty, sample):
    names = {"Sports": "007", "Food": "[red]Crème / brûlée", "Travel": "travel", "Health": "Travel"}
    documents = [replace(d, labels=(names[d.labels[0]],)) for d in sample if d.labels[0] in names]
    trained(documents, empty)
    results = Engine.open(empty, "m").infer(["hockey", "recipe", "airport", "doctors"])
    assert [result.label for result in results] == list(names.values())


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_odd_sizes_lose_nothing(empty, sample, preset):
    odd = [Document("empty", ""), Document("one", "hockey"), Document("long", "butter " * 50_000)]
    documents = [*sample[:254], *odd]
    manifest = trained(documents, empty, preset=preset, epochs=3)
    assert [d.id for d in empty.documents(manifest)] == [d.id for d in documents]


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_tiny_corpus_trains(empty, sample, count, preset):
    assert not trained(sample[:count], empty, preset=preset, epochs=20).calibrated
    assert Engine.open(empty, "m").infer([sample[0].text])[0].topics


def test_training_stops_early_when_it_stops_improving(empty, sample):
    shuffled = [replace(d, labels=(str(i % 7),)) for i, d in enumerate(sample)]
    history = trained(shuffled, empty, epochs=100).history
    assert history[-1]["step"] < 100 * 300 / 64
    assert min(entry["held_out_loss"] for entry in history) < history[-1]["held_out_loss"]


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ([], {}, "no documents"),
        (["", "..."], {}, "no words"),
        (["a b", "c d", "e f"], {"topics": 2}, "--topics 2 is too few"),
    ],
)
def test_a_bad_corpus_publishes_nothing(empty, texts, settings, message):
    documents = [Document(str(i), text, (str(i),)) for i, text in enumerate(texts)]
    with pytest.raises(InvalidInput, match=message):
        trained(documents, empty, **settings)
    assert not any(empty.objects.root.iterdir())


def test_an_export_that_differs_from_pytorch_is_refused(empty, sample):
    def skew(module, _, output):
        return output * 2 if type(module).__name__ == "TermEncoder" else output

    hook = torch.nn.modules.module.register_module_forward_hook(skew)
    with hook, pytest.raises(NotReady, match="differ from PyTorch"):
        trained(sample, empty, epochs=1)
    assert not empty.versions("m")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_asking_for_cuda_without_it_fails(empty, sample):
    with pytest.raises(NotReady, match="--device cuda cannot be used"):
        trained(sample, empty, device="cuda")
