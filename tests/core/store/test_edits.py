"""No promotion loses an edit in silence, and what is deleted is gone."""

import gzip
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.fixtures.stores import FOLDER
from tests.s3 import s3_variables
from tests.support import topicserve
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits, FineTuneResult
from topicserve_core.errors import NotFound, NotReady
from topicserve_core.jobs.database import JOBS
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.jobs.records import JobRequest, State
from topicserve_core.manifest import Curation, ModelInfo, Topic
from topicserve_core.store import locks
from topicserve_core.store.aliases import Aliases
from topicserve_core.store.lineage import Dropped
from topicserve_core.store.prune import delete, prune
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft, Store

SECRET = "zymurgy"
DOCUMENTS = [StoredDocument("a", "kept"), StoredDocument("b", SECRET, authors=("Ann",))]
REMOVAL = {"curation": Curation(removed_documents=("b",), removed_authors=("ann",))}
WEIGHTS = random.Random(0).randbytes(9_000_000)


class Site:
    """The versions of `news`, whose files are made up: the store never looks into them."""

    def __init__(self, location, folder):
        self.store, self.folder = Store(location, create=True), folder

    def draft(self, parent=None, changes="", *, files=None, documents=DOCUMENTS, **fields):
        bundle = self.folder / os.urandom(8).hex()
        bundle.mkdir()
        for name, content in (files or {"weights": b"small"}).items():
            (bundle / name).write_bytes(content)
        info = ModelInfo(
            kind="fantom",
            language="en",
            topics=(Topic(name="new"),),
            document_count=len(documents),
            term_count=1,
            settings={},
            parent_version=parent,
            changes=changes,
            **fields,
        )
        return Draft(info, bundle, bundle, documents)

    def add(self, *arguments, live=True, **options):
        manifest = self.store.publish("news", self.draft(*arguments, **options))
        self.store.release(manifest, promote=live)
        return manifest

    def remove(self, parent, **options):
        return self.add(parent, "1 removal", documents=DOCUMENTS[:1], **REMOVAL, **options)

    def size(self):
        objects = self.store.objects
        return sum(len(objects.read(key)) for key in objects.keys(""))

    def read(self, manifest):
        folder = self.store.bundle(manifest).path
        return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "store", tmp_path)


@pytest.fixture(params=["folder", "s3"])
def anywhere(request, tmp_path):
    location = request.getfixturevalue("s3_url") if request.param == "s3" else tmp_path / "store"
    return Site(location, tmp_path)


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(FOLDER / "format-1.tar.xz", tmp_path / "old", filter="tar")
    return Store(tmp_path / "old")


def holding(folder, text=SECRET):
    def content(path):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in content(path)]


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


def test_a_deleted_model_leaves_nothing_and_can_be_trained_again(anywhere):
    store, watcher = anywhere.store, Store(anywhere.store.objects.location)
    anywhere.add()
    late = anywhere.draft(anywhere.add(1, "1 correction").version)
    assert watcher.aliases("news").live == 2
    with pytest.raises(NotReady, match="news@2 is live"):
        delete(store, "news@2")
    assert delete(store, "news").versions == [1, 2]
    assert set(store.objects.keys("")) <= {".lock"}
    for reference in ("news", "news@1", "news@candidate"):
        with pytest.raises(NotFound, match="no model 'news'"):
            delete(store, reference)
    with pytest.raises(NotReady, match="news was deleted"):
        store.publish("news", late)
    anywhere.add()
    anywhere.add(1, live=False)
    assert watcher.aliases("news") == Aliases(live=1, candidate=2)


def test_deleting_a_model_cancels_its_jobs_and_no_others(site):
    site.add()
    with closing(JobQueue(site.store)) as queue:
        request = JobRequest(model="news@1", edits=Edits(remove_documents=(SECRET,)))
        queue.submit("a", "", request, [Document("", SECRET)])
        other = queue.submit("b", "", JobRequest(model="other", edits=Edits()), [Document("", "x")])
        site.add(1)
        with pytest.raises(NotReady, match="An unfinished job needs news@1"):
            delete(site.store, "news@1")
        (unfinished := site.store.objects.unfinished / "news").mkdir(parents=True)
        (unfinished / "corpus").write_text(SECRET)
        deleted = delete(site.store, "news")
        assert (deleted.cancelled_jobs, deleted.interrupted_training) == (["a"], True)
        assert queue.newest(9) == [other]
        assert queue.documents(other) == [Document("", "x")]
        assert holding(site.store.objects.root) == []


KILLED_IN_A_JOB = f"""
import os
from topicserve_trainer.training.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "corpus").write_text("{SECRET}")
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_removal_and_a_prune_leave_nothing(kind, site, request):
    url = request.getfixturevalue("postgres").new_url() if kind == "postgres" else None
    temporary = request.getfixturevalue("temporary")  # Afterwards: PostgreSQL could not read it.
    store, root = site.store, site.store.objects.root
    site.add()
    site.remove(1)
    site.add(1, live=False)  # The newest, and the candidate.
    with closing(JobQueue(store, url)) as queue:
        edits = Edits(remove_documents=(SECRET,))
        result = FineTuneResult(version=2, base_version=1, live=True, warnings=(SECRET,))
        for job_id, values in {
            "failed": {"state": State.FAILED, "error": SECRET},
            "succeeded": {"state": State.SUCCEEDED, "result": result.model_dump_json()},
        }.items():
            queue.submit(job_id, "", JobRequest(model="news@1", edits=edits), DOCUMENTS)
            with queue.database.transaction() as connection:  # It is killed before it tidies up.
                connection.execute(JOBS.update().where(JOBS.c.id == job_id).values(values))
        for key in (
            f"models/news/bundles/{'a' * 32}/authors",
            f"models/news/bundles/{'b' * 32}/authors#7",
            "training/news/segments/stray",
            "jobs/documents/stray",
            ".unfinished/news/checkpoint/corpus",
        ):
            (root / key).parent.mkdir(parents=True, exist_ok=True)
            (root / key).write_text(SECRET)
        subprocess.run([sys.executable, "-c", KILLED_IN_A_JOB])
        assert holding(temporary)

        with queue.database.transaction() as connection:
            if url:  # An open transaction, as a worker's poll would be.
                connection.exec_driver_sql("SELECT pg_current_xact_id()")
            deleted = prune(store, "news", keep=1, jobs_url=url)
        assert (deleted.versions, deleted.job_count, deleted.stale_versions) == ([1, 3], 2, [])
        assert store.aliases("news").candidate is None
        assert holding(root) + holding(temporary) == []
        assert queue.get("succeeded").result.version == 2
        if url:
            with queue.database.transaction() as connection:
                connection.exec_driver_sql("CHECKPOINT")
                read = f"SELECT pg_read_binary_file(pg_relation_filepath('{JOBS.name}'))"
                table = connection.exec_driver_sql(read).scalar()
            assert (b"succeeded" in table, SECRET.encode() in table) == (True, False)
    assert site.add(2).version == 4


def test_a_prune_spares_the_documents_of_a_database_that_it_is_not_told_of(site, tmp_path):
    site.add()
    request = JobRequest(model="news", edits=Edits())
    with closing(JobQueue(site.store)) as inside:
        inside.newest(1)
    with closing(JobQueue(site.store, f"sqlite:///{tmp_path}/jobs")) as queue:
        job = queue.submit("a", "", request, [Document("", "x")])
        prune(site.store, "news", keep=1)
        assert queue.documents(job) == [Document("", "x")]


def test_a_prune_waits_for_a_publisher(anywhere):
    anywhere.add()
    writing, go_on = threading.Event(), threading.Event()

    class Slow(list):
        def __iter__(self):
            yield from super().__iter__()
            writing.set()
            go_on.wait()

    draft = replace(anywhere.draft(1), documents=Slow(DOCUMENTS))
    with ThreadPoolExecutor(2) as pool:
        publishing = pool.submit(anywhere.store.publish, "news", draft)
        writing.wait()
        pruning = pool.submit(prune, anywhere.store, "news", keep=1)
        with pytest.raises(TimeoutError):
            pruning.result(0.5)
        go_on.set()
    assert pruning.result().versions == []
    assert anywhere.store.documents(publishing.result()) == DOCUMENTS


def test_the_lease_of_a_killed_publisher_expires(s3_url, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_LEASE", timedelta(seconds=1))
    site = Site(s3_url, tmp_path)
    site.add()
    for key in ("jobs/leases/shared-killed", "training/news/segments/stray"):
        site.store.objects.touch(key)
    assert prune(site.store, "news", keep=1).file_count == 1
    assert not site.store.objects.keys("jobs")


def test_a_store_is_closed_to_other_users_at_its_next_write(format_1, tmp_path):
    root = format_1.objects.root
    assert (root / "jobs/jobs.sqlite").stat().st_mode & 0o044
    for site in (Site(root, tmp_path), Site(tmp_path / "new", tmp_path)):
        site.add()
        with closing(JobQueue(site.store)) as queue:
            queue.submit("a", "", JobRequest(model="news", edits=Edits()), DOCUMENTS)
            paths = (site.store.objects.root, *site.store.objects.root.rglob("*"))
            assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_folder_that_is_not_only_a_store_keeps_its_mode(tmp_path):
    tmp_path.chmod(0o755)
    Site(tmp_path, tmp_path).add()
    assert [p.stat().st_mode & 0o777 for p in (tmp_path, tmp_path / "models")] == [0o755, 0o700]


def corrected(content, seed):
    """With 200 rows changed, and two inserted."""
    content, rng = bytearray(content), random.Random(seed)
    for replaced in [256] * 200 + [0] * 2:
        start = rng.randrange(len(content))
        content[start : start + replaced] = rng.randbytes(256)
    return bytes(content)


def test_corrections_share_storage_and_outlive_their_base(anywhere):
    files = {"weights": WEIGHTS, "same": WEIGHTS[:50_000], "small": b"0"}
    anywhere.add(files=files)
    first = anywhere.size()
    for parent in range(1, 4):
        files["weights"] = corrected(files["weights"], parent)
        newest = anywhere.add(parent, "1 correction", files=files)
    assert anywhere.size() - first < 0.05 * first
    assert prune(anywhere.store, "news", keep=1).versions == [1, 2, 3]
    assert anywhere.read(newest) == files
    if anywhere.store.objects.root:
        held = anywhere.store.bundle(newest)
        assert (held.path / "same").resolve().is_relative_to(anywhere.store.objects.root)


@pytest.mark.parametrize(
    "erasure",
    [
        {"changes": "1 removal", **REMOVAL},
        {"changes": "1 correction", "documents": [replace(d, authors=()) for d in DOCUMENTS]},
        {"changes": ""},
    ],
    ids=["a removal", "a replaced author", "a retrain"],
)
def test_no_version_depends_on_a_file_with_what_it_erased(site, erasure):
    weights = WEIGHTS[:100_000]
    site.add(files={"one": weights + SECRET.encode(), "two": weights + SECRET.encode()})
    site.add(1, "1 correction", files={"one": weights + SECRET.encode(), "two": weights})
    newest = site.add(2, files={"one": weights, "two": weights}, **erasure)
    prune(site.store, "news", keep=1)
    assert holding(site.store.objects.root / "models") == []
    assert site.read(newest) == {"one": weights, "two": weights}


def test_damage_to_a_delta_or_its_base_is_found_and_not_inherited(site):
    site.add(files={"weights": WEIGHTS})
    files = {"weights": corrected(WEIGHTS, 0)}
    second = site.add(1, "1 correction", files=files)
    source = second.bundle.source("weights")
    for path in (site.store.objects.root / key for key in (source.delta, source.key)):
        whole = path.read_bytes()
        for damaged in (whole[:-99], whole[:9] + bytes(999) + whole[1008:], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(NotReady, match="news@2 is damaged: weights"):
                site.store.bundle(second)
            assert site.read(site.add(2, "1 correction", files=files)) == files
        path.write_bytes(whole)


def test_a_bucket_need_not_have_bulk_deletes(monkeypatch):
    deleted = []

    class Provider(BaseHTTPRequestHandler):
        def do_DELETE(self):
            deleted.append(self.path)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        for name, value in s3_variables(f"http://127.0.0.1:{server.server_port}").items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.handle_request, daemon=True).start()
        Store("s3://bucket/models").objects.delete("key")
    assert deleted == ["/bucket/models/key"]


def test_documents_that_cannot_be_deleted_are_reported(site, caplog):
    site.add()
    with closing(JobQueue(site.store)) as queue:
        key = queue.submit("a", "", JobRequest(model="news", edits=Edits()), DOCUMENTS).documents
        (path := site.store.objects.root / key).unlink()
        path.mkdir()  # Even root cannot unlink this.
        assert queue.cancel("a").state is State.CANCELLED
    assert f"Cannot delete {key}" in caplog.text


def test_an_old_sqlite_is_refused_at_once(site, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(NotReady, match=r"Jobs need SQLite 3\.35"):
        JobQueue(site.store)


def test_the_commands_say_what_they_drop_and_delete(site):
    def models(*arguments):
        result = topicserve("models", *arguments, "--store", site.store.objects.root)
        return " ".join((result.stdout + result.stderr).split())

    site.add()
    site.add(1, live=False)
    site.remove(1)
    lost = "It lacks the edits of news@3 (1 removal). It still has documents and authors that were"
    assert f"news@2 is behind the live version. {lost}" in models("promote", "news")
    assert models("prune", "news").endswith("or authors are still in: news@1, news@2")
    assert models("rollback", "news") == f"news@1 is live. {lost} removed."
    assert models("delete", "news@candidate") == "Deleted news@2. Files deleted: 3"
    assert models("delete", "news").startswith("Deleted news@1, news@3.")
