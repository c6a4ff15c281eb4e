"""The author index of each kind of model, as fine-tunes add and remove people."""

import gzip
from dataclasses import replace

import pytest

from tests.support import SAMPLE
from topicserve_core.authors.names import author_id
from topicserve_core.authors.queries import author_interests, similar_authors
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.errors import NotFound
from topicserve_core.store.prune import prune
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.train import train

ADA = "Ada Quillfeather"
BEES = Document("bees", "Honey from the hives sweetens the cake.", (), ("Bea Waggledance",))


def test_an_added_author_is_found_and_a_removed_one_leaves_no_trace(store):
    edits = Edits(remove_authors=[author_id(ADA)])
    assert fine_tune(store, "news", edits, [BEES], job_id="job").live
    engine = Engine.open(store, "news")
    matches = similar_authors(engine, texts=["hives of honey"], top_k=100).matches
    assert (matches[0].author.name, matches[0].document_ids) == ("Bea Waggledance", ["bees"])
    assert ADA not in [match.author.name for match in matches]
    with pytest.raises(NotFound) as caught:
        author_interests(engine, [ADA])
    assert ADA not in caught.value.suggestions

    prune(store, "news", keep=1)
    id = author_id(ADA)
    for path in filter(lambda path: path.is_file(), store.objects.root.rglob("*")):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"quillfeather" not in data.lower(), path
        assert id.encode() not in data and bytes.fromhex(id)[::-1] not in data, path


def test_a_label_stands_for_all_its_topics(store):
    engine = Engine.open(store, "news")
    topics = [
        topic.model_copy(update={"label": "Leisure"}) if topic.name in ("Food", "Travel") else topic
        for topic in engine.info.topics
    ]
    engine.info = engine.info.model_copy(update={"topics": tuple(topics)})
    matches = similar_authors(engine, topic="Leisure", top_k=7).matches
    assert {topic.name for match in matches for topic, _ in match.shared_topics} == {
        "Food",
        "Travel",
    }
    assert "Hugo Trundlebag" in [match.author.name for match in matches]


def test_the_last_author_can_be_removed(store, sample):
    everyone = {author_id(name) for document in sample for name in document.authors}
    assert fine_tune(store, "news", Edits(remove_authors=sorted(everyone)), job_id="job").live
    assert Engine.open(store, "news").info.author_count == 0


def test_a_seeded_model_that_keeps_no_documents_ranks_authors(tmp_path, sample):
    store = Store(tmp_path / "store", create=True)
    train(
        [replace(document, labels=()) for document in sample],
        "seeded",
        store,
        TrainSettings(kind="s2vntm", keep_documents=False),
        seeded=read_seeds(SAMPLE.with_suffix(".seeds.yaml")),
        device="cpu",
    )
    engine = Engine.open(store, "seeded")
    assert len(engine.authors.tables.rare_uses) == 0
    match = similar_authors(engine, texts=["Fold the flour into the butter and eggs."]).matches[0]
    assert match.shared_topics[0][0].label == "Food"
    assert author_interests(engine, [match.author.id])[0].labels[0][0] == "Food"
