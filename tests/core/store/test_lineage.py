"""No promotion loses an edit in silence, and no number is used twice."""

import json
import shutil

import pytest

from tests.core.store.made_up import Site
from topicserve_core.errors import NotReady
from topicserve_core.store.aliases import Aliases
from topicserve_core.store.lineage import Dropped
from topicserve_core.store.prune import delete, prune


def test_a_candidate_that_lacks_fine_tunes_goes_live_only_by_number(site):
    store = site.store
    site.add()
    site.add(1, "2 corrections")
    candidate = site.add(2, live=False)
    site.add(2, "3 corrections")
    site.add(4)  # A retrain carries the edits.
    site.remove(5)
    for version in (1, 2, 4, 5):
        delete(store, f"news@{version}")
    shutil.rmtree(store.objects.root / "training")
    lost = r"of news@4 \(3 corrections\), news@6 \(1 removal\)\. It still has documents and authors"
    for reference in ("news", "news@candidate"):
        with pytest.raises(NotReady, match=lost):
            store.promotable(reference)
    with pytest.raises(NotReady, match=lost):
        store.promote(candidate, lossless=True)
    assert store.promote(store.promotable("news@3")).dropped == Dropped(
        fine_tunes={4: "3 corrections", 6: "1 removal"},
        restores_documents=True,
        restores_authors=True,
    )
    assert not store.rollback("news").dropped


def test_a_candidate_with_every_fine_tune_goes_live_though_its_parent_was_pruned(site):
    site.add()
    site.add(1, "1 correction")
    site.add(2)
    site.add(3)
    prune(site.store, "news", keep=1)
    site.add(3, live=False)
    assert not site.store.promote(site.store.promotable("news"), lossless=True).dropped


def test_format_1_knows_its_fine_tunes(format_1, tmp_path):
    site = Site(format_1.objects.root, tmp_path)
    assert not format_1.release(format_1.manifest("tickets@1"), promote=True)
    format_1.release(format_1.publish("tickets", site.draft(1)), promote=False)
    delete(format_1, "tickets@1")
    with pytest.raises(NotReady, match=r"lacks the edits of tickets@2 \(a fine-tune\)\."):
        format_1.promotable("tickets")
    assert format_1.promotable("papers").version == 2


def test_releasing_again_moves_no_alias(site):
    store = site.store
    site.add()
    second = site.add(1, "1 correction")
    assert store.release(second, promote=True, replacing=1)
    store.rollback("news")
    third = site.add(1, live=False)
    for manifest in (second, third):
        assert not store.release(manifest, promote=True, replacing=1)
    assert store.aliases("news") == Aliases(live=1, candidate=3)


def test_no_number_or_topic_id_is_used_twice(site):
    versions = site.store.objects.root / "models/news/versions"
    made = [site.add(), site.add(1, live=False)]
    delete(site.store, "news@candidate")
    assert site.store.aliases("news") == Aliases(live=1)
    made.append(site.add(1, live=False))
    (versions / "3.json").write_text("{")
    made.append(site.add(1, live=False))
    (versions / "4.json").unlink()
    made.append(site.add(1))
    assert [(m.version, m.topics[0].id) for m in made] == [(n, n) for n in range(1, 6)]


def test_the_topic_ids_of_a_truncated_format_1_manifest_are_skipped(format_1, tmp_path):
    path = format_1.objects.root / "models/tickets/versions/2.json"
    used = json.loads(path.read_text())["next_topic_id"]
    path.write_text("")
    manifest = format_1.publish("tickets", Site(tmp_path / "other", tmp_path).draft(1))
    assert (manifest.version, manifest.topics[0].id > used) == (3, True)
