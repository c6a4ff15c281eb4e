import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support import republish
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotFound, NotReady
from topicserve_core.manifest import Topic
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


def test_racing_publishers_share_no_number_and_no_topic_id(store):
    draft = draft_of(store, topics=(Topic(name="a"), Topic(name="b")))
    with ThreadPoolExecutor(6) as pool:
        manifests = list(pool.map(lambda _: store.publish("news", draft), range(12)))
    assert sorted(manifest.version for manifest in manifests) == list(range(2, 14))
    assert sorted(t.id for manifest in manifests for t in manifest.topics) == list(range(7, 31))


def test_a_publish_that_fails_leaves_no_version(store, tmp_path):
    with pytest.raises(FileNotFoundError):
        store.publish("news", replace(draft_of(store), checkpoint=tmp_path / "missing"))
    (store.objects.root / "models/news/versions/2.json#1").write_text("{")  # As a kill leaves.
    assert store.versions("news") == [1]


def test_a_bundle_holds_nothing_pickled(store):
    manifest = store.manifest("news")
    names = [*manifest.bundle.checksums, *manifest.checkpoint.checksums]
    assert {name.rpartition(".")[2] for name in names} == {"json", "onnx", "safetensors"}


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


def test_versions_share_the_segments_that_they_do_not_change(store):
    documents = [StoredDocument(f"d{i}", f"text {i}") for i in range(12_000)]
    first = store.publish("news", replace(draft_of(store), documents=documents))
    del documents[10]
    second = store.publish("news", replace(draft_of(store), documents=documents))
    assert len(first.segments) > 2
    assert len(set(second.segments) - set(first.segments)) == 1
    assert store.documents(second) == documents


def test_pruning_keeps_what_is_live_proposed_or_being_published(store):
    for _ in range(3):
        republish(store, "news", "news")
    store.publish("news", draft_of(store))
    young, old = (store.objects.root / f"models/news/bundles/{n}/encoder.onnx" for n in "ab")
    for path in (young, old):
        path.parent.mkdir()
        path.write_text("no manifest lists this")
    for path in files(store, "") - {young}:
        os.utime(path, (0, time.time() - 2 * 86_400))
    assert prune(store, "news", keep=1) == [2, 3]
    assert store.versions("news") == [1, 4, 5]
    assert young.exists()
    assert len({path.parent for path in files(store, "models/news/bundles")}) == 4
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
    with pytest.raises(NotFound, match="Did you mean 'news'"):
        store.manifest("News@1")
    with pytest.raises(InvalidInput, match="There is no store"):
        Store(tmp_path / "typo")
