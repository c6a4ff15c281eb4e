import gzip
import uuid
from dataclasses import replace

import numpy as np
import pytest

from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotFound, NotReady
from topicserve_core.store.prune import prune
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.evaluation.validation import Validation
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.finetune.promotion_gate import compare
from topicserve_trainer.train import train

HOCKEY = "The hockey side won on the ice after the goalie stopped the puck in overtime."


def tune(store, documents=(), model="news", candidate_only=False, **edits):
    options = {"job_id": uuid.uuid4().hex, "candidate_only": candidate_only, "device": "cpu"}
    return fine_tune(store, model, Edits(**edits), documents, **options)


def labels(store, *texts, model="news"):
    return [result.label for result in Engine.open(store, model).infer(texts)]


def ids(store, model="news"):
    return {topic.name: topic.id for topic in store.manifest(model).topics}


@pytest.mark.parametrize("fold", [None, 0])
def test_a_single_correction_gets_its_label(store, fold):
    stored = store.documents(store.manifest("news"))
    wrong = next(d for d in stored if d.labels == ("Food",) and d.fold == fold)
    result = tune(store, [Document("", wrong.text, ("Travel",))])
    assert (result.version, result.base_version, result.live) == (2, 1, True)
    assert result.after["accuracy"] >= result.before["accuracy"] - 0.02
    assert labels(store, wrong.text) == ["Travel"]
    assert ids(store) == ids(store, "news@1")
    now = store.documents(store.manifest("news"))
    assert len(now) == len(stored)
    assert replace(wrong, labels=("Travel",), correction=True, enforced=True, fold=None) in now


def test_it_learns_new_words_labels_and_authors(store):
    text = "Blizzard and hailstorm warnings: snowdrifts and sleet are forecast."
    assert tune(store, [Document("w1", text, ("Weather",), ("Nim Cloudwhistle",))]).live
    assert labels(store, text, HOCKEY) == ["Weather", "Sports"]
    assert ids(store)["Weather"] == 7
    assert store.manifest("news").author_count == store.manifest("news@1").author_count + 1


def test_a_label_like_a_known_one_gets_a_warning(store):
    texts = {"Curling stones slid.": "sports", "Bobsleighs sped.": "Sport"}
    [warning] = tune(store, [Document("", text, (texts[text],)) for text in texts]).warnings
    assert "'Sport' is a new label. Did you mean 'Sports'" in warning
    assert labels(store, *texts) == ["Sports", "Sport"]


def test_an_added_topic_takes_the_documents_of_its_keywords(store):
    assert tune(store, add_topics=[("Hockey", ["hockey", "puck"])]).live
    assert labels(store, HOCKEY, "The football striker scored twice.") == ["Hockey", "Sports"]


def test_a_topic_can_be_added_to_a_model_with_no_labels(store, sample):
    assert tune(store, model="plain", add_topics=[("Hockey", ["hockey"])]).live
    found = labels(
        store, HOCKEY, *(d.text for d in sample if d.labels != ("Sports",)), model="plain"
    )
    assert found[0] == "Hockey"
    assert found.count("Hockey") < 10


def test_keywords_can_be_added_banned_and_removed(store):
    assert labels(store, "telescope", "tennis") == ["Science", "Sports"]
    edits = {"add_keywords": [("Travel", ["Telescopes"])], "ban_keywords": [("Sports", ["tennis"])]}
    assert tune(store, **edits).live
    telescope, tennis = labels(store, "telescope", "tennis")
    assert (telescope, tennis != "Sports") == ("Travel", True)
    topics = {topic.name: topic for topic in store.manifest("news").topics}
    assert topics["Travel"].keywords == ("Telescopes",)
    assert "tennis" not in dict(topics["Sports"].words)
    tune(store, remove_keywords=[("Travel", ["telescopes"])])
    assert not any(topic.keywords for topic in store.manifest("news").topics)


def test_a_rename_keeps_the_id_and_every_answer(store, sample):
    assert tune(store, rename_topics=[("Sports", "Games")]).live
    assert ids(store)["Games"] == ids(store, "news@1")["Sports"]
    texts = [document.text for document in sample[:50]]
    old, new = (Engine.open(store, model).score(texts).topics for model in ("news@1", "news"))
    assert np.array_equal(old, new)
    tune(store, [Document("", "Curling stones slid.", ("Sports",))])
    assert labels(store, HOCKEY, "Curling stones slid.") == ["Games", "Games"]


def test_merging_and_removing_never_frees_an_id(store):
    result = tune(store, merge_topics=[("Health", "Science")], remove_topics=["Travel"])
    assert result.live
    assert result.before["accuracy"] > 0.95
    assert labels(store, "Doctors and nurses treated patients at the hospital.") == ["Science"]
    assert sorted(ids(store)) == ["Business", "Food", "Science", "Sports"]
    tune(store, add_topics=[("Travel", ["airport", "hotel"])])
    store.rollback("news")
    tune(store, add_topics=[("Hockey", ["hockey"])])
    assert (ids(store, "news@3")["Travel"], ids(store)["Hockey"]) == (7, 8)


def test_merging_topics_with_no_labels_moves_their_documents(store, sample):
    def winners():
        results = Engine.open(store, "plain").infer([document.text for document in sample])
        return np.array([result.topics[0][0].id for result in results])

    before = winners()
    assert tune(store, model="plain", merge_topics=[("1", "2")]).live
    assert (winners()[np.isin(before, [1, 2])] == 2).mean() > 0.9


def test_a_worse_version_stays_a_candidate_and_says_why(store, sample):
    stored = store.documents(store.manifest("news"))
    food = [d for d in stored if d.labels == ("Food",) and not d.held_out][:49]
    result = tune(store, [Document("", d.text, ("Sports",)) for d in food])
    assert not result.live
    assert "Accuracy fell" in result.reason
    assert (store.aliases("news").live, store.aliases("news").candidate) == (1, 2)


def test_without_labels_too_much_movement_is_worse(store, sample):
    info = store.manifest("plain")
    topics, documents = info.topics, [StoredDocument(d.id, d.text) for d in sample[:100]]

    def reason(moved, edited):
        old, new = np.eye(len(topics))[[[0] * 100, [1] * moved + [0] * (100 - moved)]]
        old, new = (Validation.of(documents, logits, np.ones(100, bool)) for logits in (old, new))
        return compare(info, old, info, new, label_changes={}, edited=edited, corrected=set())[
            0
        ].reason

    assert "11% of the held-out documents moved" in reason(11, set())
    assert not reason(10, set())
    assert not reason(50, {topics[1].id})
    assert "took 51% of the held-out documents" in reason(51, {topics[1].id})
    assert not reason(100, {topics[0].id, topics[1].id})


def test_a_candidate_can_be_asked_for_and_built_on(store):
    assert not tune(store, candidate_only=True, rename_topics=[("Sports", "Games")]).live
    result = tune(store, model="news@2", rename_topics=[("Food", "Meals")])
    assert (result.base_version, result.live) == (2, True)
    assert {"Games", "Meals"} <= set(ids(store))


def test_a_promotion_during_the_job_is_not_undone(store):
    tune(store, candidate_only=True, rename_topics=[("Sports", "Games")])
    result = fine_tune(
        store,
        "news",
        Edits(rename_topics=[("Food", "Meals")]),
        job_id="slow",
        progress=lambda *_: store.promote(store.manifest("news@2")),
    )
    assert (result.live, store.aliases("news").live) == (False, 2)
    assert "Another version went live" in result.reason


def test_a_recovered_job_publishes_nothing_twice(store):
    edits = Edits(rename_topics=[("Sports", "Games")])
    first, again = (fine_tune(store, "news", edits, job_id="same") for _ in range(2))
    assert first == again
    assert store.versions("news") == [1, 2]


def test_what_is_removed_is_gone_from_the_store_after_pruning(store, sample):
    secret = Document("s1", "The zanzibarian password is kept here.", (), ("Ima Secretkeeper",))
    tune(store, [secret])
    tune(store, remove_documents=["s1"], remove_authors=[author_id("Ada Quillfeather")])
    prune(store, "news", keep=1)
    for path in store.objects.root.rglob("*"):
        if path.is_file():
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for word in (b"zanzibarian", b"secretkeeper", b"quillfeather"):
                assert word not in data.lower(), path
    assert len(store.documents(store.manifest("news"))) == len(sample)


def test_a_retrain_carries_every_edit_over(store, sample):
    corrected = next(d for d in sample if d.labels == ("Food",))
    tune(
        store,
        [Document("", corrected.text, ("Travel",))],
        rename_topics=[("Business", "Trade")],
        merge_topics=[("Health", "Science")],
        add_topics=[("Hockey", ["hockey", "puck"])],
        ban_keywords=[("Food", ["butter"])],
        remove_documents=[sample[-1].id],
        remove_authors=[author_id("Ada Quillfeather")],
    )
    manifest = train(sample, "news", store, device="cpu").manifest
    assert ids(store, "news@3") == ids(store, "news@2")
    assert labels(store, corrected.text, HOCKEY, model="news@3") == ["Travel", "Hockey"]
    assert manifest.topics[manifest.topic_index("Food")].banned_keywords == ("butter",)
    documents = store.documents(manifest)
    assert {d.id for d in documents} == {d.id for d in sample[:-1]}
    assert not any("Ada Quillfeather" in d.authors for d in documents)


def test_confidence_becomes_calibrated_with_enough_labels(store, sample):
    assert tune(store, sample[:30], model="plain").live
    assert not store.manifest("plain").calibrated
    assert tune(store, sample[30:], model="plain").live
    assert store.manifest("plain").calibrated
    assert store.manifest("plain").scores["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("edits", "error", "field"),
    [
        ({}, InvalidInput, ""),
        ({"documents": [Document("", " ?")]}, InvalidInput, "documents[0].text"),
        ({"documents": [Document("a", "x"), Document("a", "y")]}, InvalidInput, "documents[1].id"),
        ({"add_keywords": [("Sport", ["a"])]}, NotFound, "add_keywords[0].topic"),
        ({"add_keywords": [("Sports", [" "])]}, InvalidInput, "add_keywords[0].keywords"),
        ({"remove_keywords": [("Sports", ["a"])]}, NotFound, "remove_keywords[0].keywords"),
        (
            {"add_keywords": [("Food", ["a"])], "ban_keywords": [("Food", ["A"])]},
            InvalidInput,
            "add_keywords[0].keywords",
        ),
        ({"add_topics": [("Sports", ["a"])]}, InvalidInput, "add_topics[0].topic"),
        ({"add_topics": [("New", [])]}, InvalidInput, "add_topics[0].keywords"),
        ({"rename_topics": [("Sports", "Food")]}, InvalidInput, "rename_topics"),
        ({"merge_topics": [("Food", "Food")]}, InvalidInput, "merge_topics[0].into"),
        ({"merge_topics": [("1", "2"), ("2", "3")]}, InvalidInput, "merge_topics[1].into"),
        ({"remove_topics": ["1", "2", "3", "4", "5"]}, InvalidInput, ""),
    ],
)
def test_a_bad_edit_names_its_field_and_changes_nothing(store, edits, error, field):
    with pytest.raises(error) as caught:
        tune(store, **edits)
    assert caught.value.field == field
    assert store.versions("news") == [1]


def test_a_model_that_keeps_no_documents_cannot_be_fine_tuned(store, sample):
    train(sample[:60], "bare", store, TrainSettings(keep_documents=False), device="cpu")
    assert not (store.objects.root / "training" / "bare").exists()
    with pytest.raises(NotReady, match="--keep-no-documents"):
        tune(store, model="bare", remove_topics=["Food"])


def test_an_id_that_several_texts_share_corrects_only_its_own(store, sample):
    twins = [replace(document, id="twin") for document in sample[:2]]
    train([*twins, *sample[2:60]], "twins", store, device="cpu")
    with pytest.raises(InvalidInput, match="Several stored documents have the id 'twin'"):
        tune(store, [Document("twin", "Some other text.", ("Travel",))], model="twins")
    tune(store, [replace(twins[1], labels=("Travel",))], model="twins")
    first, second, *_ = store.documents(store.manifest("twins@2"))
    assert (first.text, first.labels) == (twins[0].text, twins[0].labels)
    assert (second.text, second.labels) == (twins[1].text, ("Travel",))


def test_a_first_label_leaves_the_other_topics_their_documents(store, sample):
    texts = [document.text for document in sample]
    assert tune(store, [Document("", "Curling stones slid.", ("Curling",))], model="plain").live
    old, new = (
        np.array([result.topics[0][0].id for result in Engine.open(store, model).infer(texts)])
        for model in ("plain@1", "plain")
    )
    assert (old == new).mean() > 0.95
    assert store.manifest("plain").topics[0].label == "Curling"


def test_a_keyword_that_no_document_holds_is_learnt_and_named(store):
    [warning] = tune(store, add_keywords=[("Sports", ["hockee", "Telescopes"])]).warnings
    assert "'hockee' is a new word to the model. Did you mean 'hockey'" in warning
    assert labels(store, "hockee") == ["Sports"]


def test_a_retrain_does_not_replace_a_fine_tune_that_it_never_saw(store, sample):
    def tune_meanwhile(stage, _):
        if stage == "Publishing":
            tune(store, rename_topics=[("Sports", "Games")])

    trained = train(sample[:30], "news", store, promote=True, device="cpu", progress=tune_meanwhile)
    assert (trained.live, store.aliases("news").live) == (False, 2)
    assert "news@2 went live during the training" in trained.warnings[-1]
    assert train(sample[:30], "news", store, promote=True, device="cpu").live
    assert "Games" in ids(store)


def test_a_retrain_leaves_out_replaced_texts_and_only_the_removed_copy(store, sample):
    corpus = [*sample[:30], replace(sample[1], id="copy")]
    train(corpus, "small", store, device="cpu")
    redacted = Document(sample[0].id, "The fund earned a withheld sum.")
    assert tune(store, [redacted], model="small", remove_documents=["copy"]).live
    documents = store.documents(train(corpus, "small", store, device="cpu").manifest)
    expected = [redacted, *sample[1:30]]
    assert sorted((d.id, d.text) for d in documents) == [(d.id, d.text) for d in expected]


def test_the_same_number_of_topics_leaves_room_for_those_that_fine_tunes_added(store, sample):
    corpus, settings = [Document(d.id, d.text) for d in sample[:30]], TrainSettings(topics=3)
    train(corpus, "small", store, settings, device="cpu")
    assert tune(store, [Document("", "Curling stones slid.", ("Curling",))], model="small").live
    topics = train(corpus, "small", store, settings, device="cpu").manifest.topics
    assert [topic.label for topic in topics] == ["Curling", None, None, None]
