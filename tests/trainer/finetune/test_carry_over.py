"""No edit is lost, and what is erased is gone: in fine-tunes, retrains and replies."""

import json
from dataclasses import replace

import pytest

from tests.trainer.finetune.test_finetune import ids, labels, tune
from topicserve_core.authors.names import author_id
from topicserve_core.authors.queries import author_interests, similar_authors
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.store.prune import prune
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.train import train

ADA = "Ada Quillfeather"


def stored(store, model="news"):
    return store.documents(store.manifest(model))


def authors(store, model="news"):
    return {author for document in stored(store, model) for author in document.authors}


def test_a_made_up_id_replaces_nothing(store, sample):
    corpus = [replace(d, id=f"row-{n}") for n, d in enumerate(sample[:25], start=1)]
    train(corpus, "rows", store, device="cpu")
    new = [
        Document("row-1", "Curling stones slid."),
        replace(corpus[6], id="row-2", labels=("New",)),
    ]
    [warning] = tune(store, new, model="rows").warnings
    *old, added = stored(store, "rows@2")
    assert [(d.id, d.text) for d in old] == [(d.id, d.text) for d in corpus]
    assert (added.text, added.labels, added.authors) == (new[0].text, (), ())
    assert f"row-1 as {added.id}, row-2 as row-7" in warning
    assert (old[1].labels, old[6].labels) == (corpus[1].labels, ("New",))


def test_a_retrain_knows_lightly_edited_documents_and_respelt_authors(store, sample):
    corpus = sample[:28]
    train(corpus, "small", store, device="cpu")
    [author] = corpus[2].authors[:1]
    removals = {"remove_documents": [corpus[0].id], "remove_authors": [author_id(author)]}
    tune(store, [replace(corpus[1], labels=("Travel", "Food"))], model="small", **removals)

    def exported(d):
        names = tuple("{2}, {0}".format(*name.rpartition(" ")) for name in d.authors)
        return replace(d, text=f"RE: {d.text.upper()} Thanks!", authors=names)

    trained = train(map(exported, corpus), "small", store, device="cpu")
    documents = {d.id: d for d in store.documents(trained.manifest)}
    assert trained.manifest.document_count == len(documents) == 27
    assert corpus[0].id not in documents and "Left out 1 " in trained.warnings[-1]
    assert documents[corpus[1].id].labels == ("Travel", "Food")
    assert not any(author.split()[-1] in name for name in authors(store, "small@3"))

    # Another file that counts its ids the same way loses nothing.
    others = [replace(d, id=old.id) for d, old in zip(sample[100:128], corpus, strict=True)]
    documents = store.documents(train(others, "small", store, device="cpu").manifest)
    assert {d.text for d in documents} == {corpus[1].text, *(d.text for d in others)}


def test_a_removal_goes_live_though_the_rest_of_its_request_cannot(store, sample):
    food = [Document("", d.text, ("Sports",)) for d in sample if d.labels == ("Food",)][:49]
    result = tune(store, food, remove_authors=[author_id(ADA)])
    assert not result.live and "removals went live" in result.reason
    assert ADA not in authors(store) | authors(store, "news@candidate")
    assert labels(store, food[0].text) == ["Food"]
    assert store.promotable("news").version == result.version


def test_a_removal_goes_live_though_another_version_did_meanwhile(store):
    tune(store, candidate_only=True, rename_topics=[("Sports", "Games")])

    def promote(stage, _):
        if stage == "Publishing":
            store.promote(store.manifest("news@2"))

    fine_tune(store, "news", Edits(remove_authors=[author_id(ADA)]), job_id="j", progress=promote)
    assert "Games" in ids(store) and ADA not in authors(store)


def test_a_recovered_job_does_not_undo_a_rollback(store):
    edits = Edits(remove_authors=[author_id(ADA)])
    fine_tune(store, "news", edits, job_id="same")
    store.rollback("news")
    assert not fine_tune(store, "news", edits, job_id="same").live
    assert (store.aliases("news").live, store.versions("news")) == (1, [1, 2])


def test_the_same_removals_twice_succeed_and_name_what_is_unknown(client, new_model, sample):
    removals = {"remove_documents": [sample[0].id], "remove_authors": [ADA]}
    first, second = (client.fine_tune(new_model, **removals).wait() for _ in range(2))
    assert (first.live, second.live, list(first.warnings)) == (True, True, [])
    documents, people = second.warnings
    assert repr(sample[0].id) in documents and "at positions: 0." in people


def test_a_topic_that_was_named_after_removed_texts_is_named_again(store, sample):
    texts = [f"Zanzibarian quokka wombat {word}" for word in "abcdefghijklmnopqrst"]
    secrets = [Document(f"s{n}", text) for n, text in enumerate(texts)]
    corpus = [Document(d.id, d.text) for d in sample if d.labels[0] in ("Food", "Sports")]
    train([*corpus, *secrets], "own", store, TrainSettings(topics=3), device="cpu")
    before = ids(store, "own")
    [name] = [name for name in before if "quokka" in name]
    assert tune(store, model="own", remove_documents=[d.id for d in secrets[1:]]).live
    assert "quokka" not in store.manifest("own").model_dump_json()
    assert before.items() - ids(store, "own").items() == {(name, before[name])}


@pytest.mark.parametrize("keep_documents", [True, False])
@pytest.mark.parametrize("size", [24, 200])
def test_a_token_that_few_documents_hold_is_never_shown(store, sample, size, keep_documents):
    private = "Write to zorba@example.org, zorba@example.org, Zorbatron, card 4111-2222-3333-4444."
    parts = [Document(f"p{i}", "4111 - 2222 and 3333 - 4444") for i in range(3)]
    own = [Document(f"z{i}", f"{private} {i}", ("Rare",), ("Zed",)) for i in range(2)]
    settings = TrainSettings(keep_documents=keep_documents)
    manifest = train([*sample[:size], *parts, *own], "m", store, settings, device="cpu").manifest
    engine = Engine.open(store, "m")
    replies = [
        manifest.model_dump(mode="json"),
        [profile.words for profile in author_interests(engine, ["Zed"], 100)],
        [match.shared_words for match in similar_authors(engine, topic="Rare").matches],
    ]
    assert "zorba" not in json.dumps(replies).lower()
    if not keep_documents:
        files = b"".join(path.read_bytes() for path in store.bundle(manifest).path.iterdir())
        assert b"zorba" not in files.lower() and b"4111-2222" not in files


def test_building_on_an_old_candidate_does_not_undo_a_removal(store):
    tune(store, candidate_only=True, rename_topics=[("Sports", "Games")])
    tune(store, remove_authors=[author_id(ADA)])
    result = tune(store, model="news@candidate", rename_topics=[("Food", "Meals")])
    assert not result.live and "authors that were removed" in result.reason
    assert ADA not in authors(store)


def test_removing_what_only_a_candidate_has_lets_prune_erase_it(store):
    tune(store, [Document("ann@example.org", "A secret.")], candidate_only=True)
    assert not tune(store, remove_documents=["ann@example.org"]).warnings
    assert prune(store, "news", keep=1).versions == [1, 2]
    assert "ann@" in tune(store, remove_documents=["ann@example.org"]).warnings[0]
    assert "ann@" not in store.manifest("news").model_dump_json()


def test_an_author_who_goes_with_their_only_document_stays_removed(store, sample):
    corpus = [*sample[:20], Document("own", "Plover eggs.", (), ("Xyzzy Plugh",))]
    train(corpus, "small", store, device="cpu")
    removals = {"remove_documents": ["own"], "remove_authors": [author_id("Xyzzy Plugh")]}
    assert not tune(store, model="small", **removals).warnings
    train([*corpus, Document("new", "Curlew nests.", (), ("Plugh, Xyzzy",))], "small", store)
    assert "Plugh, Xyzzy" not in authors(store, "small@3")


def test_a_retrain_keeps_each_copy_of_a_corrected_text_and_its_authors(store, sample):
    copies = [Document(f"r{n}", "Disk full.", ("Food",), (f"Writer {n}",)) for n in range(4)]
    train([*sample[:20], *copies[1:]], "small", store, device="cpu")
    tune(store, [Document("r2", "Disk full.", ("Travel",))], model="small")
    train([*sample[:20], *copies], "small", store, device="cpu")
    found = {(d.id, d.labels, d.authors) for d in stored(store, "small@3")[20:]}
    assert found == {(d.id, ("Travel",), d.authors) for d in copies}


def test_a_recovered_job_still_makes_its_removal_live(store):
    tune(store, candidate_only=True, rename_topics=[("Sports", "Games")])
    edits = Edits(remove_authors=[author_id(ADA)])
    fine_tune(store, "news", edits, job_id="same", candidate_only=True)  # As far as it had come.
    store.promote(store.manifest("news@2"))
    assert not fine_tune(store, "news", edits, job_id="same").live
    assert "Games" in ids(store) and ADA not in authors(store)
