"""What is deleted is gone."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.core.store.made_up import DOCUMENTS, SECRET, Site, holding
from tests.s3 import s3_variables
from tests.support import topicserve
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits, FineTuneResult
from topicserve_core.errors import NotFound, NotReady
from topicserve_core.jobs.database import JOBS
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.jobs.records import JobRequest, State
from topicserve_core.store import locks
from topicserve_core.store.aliases import Aliases
from topicserve_core.store.prune import delete, prune
from topicserve_core.store.store import Store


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
