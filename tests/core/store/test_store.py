import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce

import pytest

from tests.support import republish
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotFound, NotReady
from topicserve_core.manifest import Topic
from topicserve_core.store.aliases import Aliases
from topicserve_core.store.prune import prune
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft, Store


def draft_of(store, **changes):
    manifest = store.manifest("news")
    return Draft(manifest.info().model_copy(update=changes), store.bundle(manifest).path)


def files(store, prefix):
    return {path for path in (store.objects.root / prefix).rglob("*") if path.is_file()}


def test_only_the_first_version_goes_live_by_itself(store):
    republish(store, "news", "news")
    assert [store.manifest(f"news{at}").version for at in ("", "@2", "@candidate")] == [1, 2, 2]


def test_rollbacks_retrace_promotions(store):
    for _ in range(2):
        store.promote(republish(store, "news", "news"))
    assert store.aliases("news").candidate is None
    assert [store.rollback("news").live for _ in range(2)] == [2, 1]
    with pytest.raises(NotReady, match="no earlier live version"):
        store.rollback("news")


def test_polling_lists_nothing_and_sees_every_change(store, monkeypatch):
    poller, listed = Store(store.objects.root), []
    numbers = poller.objects.numbers
    monkeypatch.setattr(poller.objects, "numbers", lambda key: listed.append(key) or numbers(key))
    assert [poller.aliases("news").live for _ in range(3)] == [1, 1, 1]
    assert len(listed) == 1
    store.promote(republish(store, "news", "news"))
    assert poller.aliases("news").live == 2
    (store.objects.root / "models/news/aliases/3.json").unlink()
    assert poller.aliases("news") == Aliases(live=1, candidate=2)


def test_an_alias_entry_does_not_grow_for_ever():
    aliases = reduce(Aliases.promoting, range(1, 501), Aliases())
    assert aliases.earlier == tuple(range(400, 500))


def test_racing_publishers_share_no_number_and_no_topic_id(store):
    draft = draft_of(store, topics=(Topic(name="a"), Topic(name="b")))
    with ThreadPoolExecutor(6) as pool:
        manifests = list(pool.map(lambda _: store.publish("news", draft), range(12)))
    assert sorted(manifest.version for manifest in manifests) == list(range(2, 14))
    assert sorted(t.id for manifest in manifests for t in manifest.topics) == list(range(7, 31))


def test_a_publish_that_fails_leaves_no_version(store, tmp_path):
    before = files(store, "")
    with pytest.raises(FileNotFoundError):
        store.publish("news", replace(draft_of(store), checkpoint=tmp_path / "missing"))
    assert files(store, "") == before
    (store.objects.root / "models/news/versions/2.json#1").write_text("{")  # As a kill leaves.
    assert store.versions("news") == [1]


def test_a_bundle_holds_nothing_pickled(store):
    manifest = store.manifest("news")
    names = [*manifest.bundle.checksums, *manifest.checkpoint.checksums]
    kinds = {name.partition(".")[2] for name in names}
    assert kinds == {"json", "onnx", "onnx.data", "safetensors"}


def test_a_damaged_or_newer_version_is_refused_by_name(store):
    second, _, _ = (republish(store, "news", "news") for _ in range(3))
    (store.objects.root / second.bundle.folder / "encoder.onnx").write_bytes(b"cut short")
    versions = store.objects.root / "models/news/versions"
    (versions / "3.json").write_text(json.dumps({"format_version": 99}))
    (versions / "4.json").write_text("{")
    with pytest.raises(NotReady, match=r"news@2 is damaged: encoder\.onnx"):
        store.promote(second)
    with pytest.raises(NotReady, match="news@3 has format version 99"):
        Engine.open(store, "news@3")
    with pytest.raises(NotReady, match="news@4 is damaged"):
        Engine.open(store, "news@4")
    assert republish(store, "news", "news").version == 5


def test_every_file_of_a_bundle_is_checked(store):
    second = republish(store, "news", "news")
    for name, key in second.bundle.keys.items():
        path = store.objects.root / key
        whole = path.read_bytes()
        for damaged in (whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]), None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(NotReady, match=f"news@2 is damaged: {name}"):
                Engine.open(store, "news@2")
        path.write_bytes(whole)


@pytest.mark.parametrize(
    "change",
    [
        {"bundle": {"folder": "models/../../outside", "checksums": {}}},
        {"bundle": {"folder": "/outside", "checksums": {}}},
        {"bundle": {"folder": "models/news/bundles/a", "checksums": {"../outside": ""}}},
        {"segments": ["../outside"]},
    ],
)
def test_a_manifest_cannot_lead_out_of_the_store(store, change):
    path = store.objects.root / "models/news/versions/1.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(NotReady, match="news@1 is damaged"):
        store.manifest("news")


def test_stray_folders_are_no_models_and_a_copied_one_cannot_change_its_original(store):
    models = store.objects.root / "models"
    (models / ".snapshot").mkdir()
    assert list(store.models()) == ["news", "plain"]
    shutil.copytree(models / "news", models / "copied")
    with pytest.raises(NotReady, match="copied@1 holds the manifest of 'news@1'"):
        store.promotable("copied@1")


def test_a_file_is_on_the_disk_before_it_has_a_name_and_before_the_manifest(store, monkeypatch):
    root, synced, sync = store.objects.root, [], os.fsync

    def record(descriptor):
        sync(descriptor)
        visible = (root / "models/fresh/versions/1.json").exists()
        synced.append((os.fstat(descriptor).st_ino, visible))

    monkeypatch.setattr(os, "fsync", record)
    republish(store, "news", "fresh")
    early = {inode for inode, visible in synced if not visible}
    late = {inode for inode, visible in synced if visible}
    versions = root / "models/fresh/versions"
    for path in files(store, "models/fresh") | files(store, "training/fresh"):
        for each in (path, *(parent for parent in path.parents if parent.is_relative_to(root))):
            after_manifest = each == versions or {"aliases", "counters"} & set(each.parts)
            if each != root:
                assert each.stat().st_ino in (late if after_manifest else early), each


def test_versions_share_the_segments_that_they_do_not_change(store):
    documents = [StoredDocument(f"d{i}", f"text {i}") for i in range(12_000)]
    first = store.publish("news", replace(draft_of(store), documents=documents))
    del documents[10]
    second = store.publish("news", replace(draft_of(store), documents=documents))
    assert len(first.segments) > 2
    assert len(set(second.segments) - set(first.segments)) == 1
    assert store.documents(second) == documents


def test_pruning_keeps_what_is_live_proposed_or_newest(store):
    for _ in range(3):
        republish(store, "news", "news")
    store.publish("news", draft_of(store))
    assert prune(store, "news", keep=1).versions == [2, 3]
    assert store.versions("news") == [1, 4, 5]
    assert len({path.parent for path in files(store, "models/news/bundles")}) == 3
    for manifest in map(store.manifest, ("news", "news@candidate")):
        assert Engine.open(store, manifest.reference).infer(["hockey"])[0].label == "Sports"
        assert store.checkpoint(manifest)
        assert len(store.documents(manifest)) == manifest.document_count


def test_a_store_by_url_serves_the_same(store):
    by_url = Store(store.objects.root.as_uri())
    assert Engine.open(by_url, "news").infer(["hockey"]) == Engine.open(store, "news").infer(
        ["hockey"]
    )


def test_bad_names_and_places(store, tmp_path):
    for name in ("../news", "a/b", ".", "", "news\n"):
        with pytest.raises(InvalidInput, match="not a model name"):
            store.publish(name, draft_of(store))
        for use in (store.manifest, store.versions, store.aliases, store.rollback):
            with pytest.raises(InvalidInput, match="not a model name"):
                use(name)
        with pytest.raises(InvalidInput, match="not a model name"):
            prune(store, name, keep=1)
    with pytest.raises(InvalidInput, match="a URL such as s3://"):
        Store("memory:///", create=True)
    with pytest.raises(NotFound, match="Did you mean 'news'"):
        store.manifest("News@1")
    with pytest.raises(InvalidInput, match="There is no store"):
        Store(tmp_path / "typo")


@pytest.mark.parametrize(
    "url", ["s3://key:a/s3cret@bucket", "az://models?sig=s3cret", "postgresql://u:s3cret@h/d"]
)
def test_a_url_with_a_secret_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput, match="credentials in the environment") as failure:
        Store(url)
    assert "s3cret" not in str(failure.value)
