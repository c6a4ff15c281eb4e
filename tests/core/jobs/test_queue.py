"""The queue and its workers, on SQLite and on PostgreSQL."""

import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import republish, wait_until
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits
from topicserve_core.errors import Conflict, InvalidInput, NotFound, NotReady, Unavailable
from topicserve_core.jobs.database import JOBS
from topicserve_core.jobs.liveness import Liveness
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.jobs.records import JobRequest, State
from topicserve_core.store.prune import prune
from topicserve_core.store.store import Store

SECRET = "the patient's zymurgy diagnosis"


class Site:
    """An empty store, its queue, and scripted workers."""

    def __init__(self, folder, jobs_url):
        self.gates, self.jobs_url = folder, jobs_url
        self.path = folder / "odd? 100%20 #store"
        self.queue = JobQueue(Store(self.path, create=True), jobs_url)
        self.workers = []

    def submit(self, job_id, model="news", digest="same"):
        request = JobRequest(model=model, edits=Edits())
        return self.queue.submit(job_id, digest, request, [Document("", SECRET)])

    def start_worker(self):
        script = Path(__file__).with_name("scripted_worker.py")
        with (self.gates / "log").open("a") as log:
            command = [sys.executable, script, self.path, self.jobs_url, self.gates]
            self.workers.append(subprocess.Popen(command, stderr=log))
        return self.workers[-1]

    def starts(self):
        """Each start of a job, as (its id, its worker)."""
        lines = (self.gates / "starts").read_text().splitlines()
        workers = {str(worker.pid): worker for worker in self.workers}
        return [(job, workers[pid]) for job, pid in (line.split("\t") for line in lines)]

    def reach(self, job_id, stage="Training"):
        wait_until(lambda: self.queue.get(job_id).stage == stage)

    def end(self, job_id):
        """Let the job through its gate, and return it once it has ended."""
        (self.gates / job_id).touch()
        wait_until(lambda: self.queue.get(job_id).ended)
        return self.queue.get(job_id)

    def stored_documents(self):
        return self.queue.store.objects.keys("jobs/documents")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self.queue.database.engine.dispose()


@pytest.fixture
def site(tmp_path, jobs_url):
    with Site(tmp_path, jobs_url) as made:
        yield made


def test_jobs_wait_for_a_worker_and_then_run_in_order(site):
    ids = list("zyxwv")  # Queued within one second, and against the order of their ids.
    assert [site.submit(job_id).state for job_id in ids] == [State.QUEUED] * 5
    health = site.queue.health()
    assert (health.counts[State.QUEUED], health.workers, health.last_heartbeat) == (5, 0, 0)
    assert 0 < health.oldest_queued_seconds < 60
    assert site.queue.cancel("x").state is State.CANCELLED

    worker = site.start_worker()
    job = site.end("v")
    assert (job.state, job.progress, job.result.warnings) == (State.SUCCEEDED, 1, (SECRET,))
    assert [job_id for job_id, _ in site.starts()] == list("zywv")
    assert site.queue.cancel("v") == job
    wait_until(lambda: not site.stored_documents())

    assert time.time() - wait_until(lambda: site.queue.health().last_heartbeat) < 60
    health = site.queue.health()
    assert list(health.counts.values()) == [0, 0, 4, 0, 1]
    assert (health.workers, health.oldest_queued_seconds) == (1, 0)
    worker.kill()
    wait_until(lambda: not site.queue.has_worker())


def test_racing_repeats_make_one_job(site):
    others = [JobQueue(site.queue.store, site.jobs_url) for _ in range(4)]
    request, documents = JobRequest(model="news", edits=Edits()), [Document("", SECRET)]
    site.queue.has_worker()
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda queue: queue.submit("a", "same", request, documents), others))
    assert jobs == site.queue.newest(10) * 4
    with pytest.raises(Conflict, match="different request"):
        site.submit("a", digest="other")
    assert list(site.stored_documents()) == [jobs[0].documents]
    with pytest.raises(NotFound):
        site.queue.cancel("b")


def test_servers_that_start_together_set_the_database_up_once(site):
    queues = [JobQueue(site.queue.store, site.jobs_url) for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda queue: queue.newest(1), queues)) == [[]] * 4


def test_a_cancel_either_stops_a_job_or_is_told_that_it_came_too_late(site):
    site.start_worker()
    site.submit("a hold silently")
    site.submit("b hold publishing")
    site.reach("a hold silently")
    assert site.queue.cancel("a hold silently").state is State.CANCELLED
    assert site.end("a hold silently").state is State.CANCELLED

    site.reach("b hold publishing", "Writing")
    assert site.queue.cancel("b hold publishing").state is State.RUNNING
    assert site.end("b hold publishing").state is State.SUCCEEDED
    assert [path.name for path in site.gates.glob("published *")] == ["published b hold publishing"]


def test_workers_share_models_out_and_take_over_from_the_dead(site):
    site.start_worker()
    site.start_worker()
    site.submit("a hold")
    site.submit("b")
    site.reach("a hold")
    site.submit("c", model="other")
    assert site.end("c").state is State.SUCCEEDED
    assert site.queue.get("b").state is State.QUEUED

    (_, first), (_, second) = site.starts()
    first.kill()
    wait_until(lambda: len(site.starts()) == 3)
    assert site.end("a hold").state is site.end("b").state is State.SUCCEEDED
    assert site.starts()[2:] == [("a hold", second), ("b", second)]


def test_a_model_waits_until_the_worker_of_its_cancelled_job_has_stopped(site):
    site.start_worker()
    site.start_worker()
    site.submit("a hold silently")
    site.reach("a hold silently")
    site.queue.cancel("a hold silently")
    site.submit("b")
    site.submit("c", model="other")
    assert site.end("c").state is State.SUCCEEDED
    assert site.queue.get("b").state is State.QUEUED
    site.end("a hold silently")
    assert site.end("b").state is State.SUCCEEDED


def test_racing_workers_claim_one_job_of_each_model(site):
    for number in range(6):
        site.submit(str(number), model=f"model{number % 2}")
    workers = [Liveness(site.queue.database) for _ in range(6)]
    for worker in workers:
        worker.acquire()
    with ThreadPoolExecutor(6) as pool:
        jobs = pool.map(site.queue.claim, [worker.id for worker in workers])
    assert sorted((job.id, job.attempts) for job in jobs if job) == [("0", 1), ("1", 1)]


def test_a_worker_that_is_stopped_hands_its_job_back(site):
    worker = site.start_worker()
    site.submit("a hold")
    site.reach("a hold")
    worker.terminate()
    assert worker.wait(30) == 0
    job = site.queue.get("a hold")
    assert (job.state, job.attempts) == (State.QUEUED, 0)
    site.start_worker()
    assert site.end("a hold").result.warnings == (SECRET,)


def test_failures_are_explained_and_block_nothing(tmp_path):
    with Site(tmp_path, "") as site:
        for job_id in ("a crash", "b refuse", "c bug", "d outage"):
            site.submit(job_id)
        for _ in range(3):
            site.start_worker().wait(60)
        site.start_worker()
        wait_until(lambda: site.queue.get("d outage").ended)
        outage, bug, refusal, crash = site.queue.newest(10)
    assert crash.state is refusal.state is bug.state is State.FAILED
    assert "worker died 3 times" in crash.error
    assert refusal.error == "No such luck."
    assert "KeyError" in bug.error
    assert SECRET not in bug.error + (tmp_path / "log").read_text()
    assert outage.state is State.SUCCEEDED


def test_a_job_outlasts_a_restart_of_postgres(tmp_path, postgres):
    with Site(tmp_path, postgres.new_url()) as site:
        site.start_worker()
        site.submit("a hold")
        site.reach("a hold")
        postgres.stop()
        try:
            with pytest.raises(Unavailable) as failure:
                site.queue.get("a hold")
            assert "s3cret" not in str(failure.value)
        finally:
            postgres.start()
        wait_until(site.queue.has_worker)
        site.submit("b")
        assert site.end("a hold").state is site.end("b").state is State.SUCCEEDED
        assert len(site.starts()) == 2


def test_a_worker_that_takes_its_lock_again_after_a_restart_keeps_its_job(tmp_path, postgres):
    with Site(tmp_path, postgres.new_url()) as site, ThreadPoolExecutor() as pool:
        slow = Liveness(site.queue.database)
        site.submit("a")
        site.queue.claim(slow.id)
        rival = pool.submit(site.queue.claim, "1")
        time.sleep(0.5)
        slow.acquire()
        assert rival.result() is None
        assert site.queue.get("a").worker == slow.id


def test_an_unreadable_request_fails_its_job_alone(site):
    site.submit("a")
    site.submit("b")
    newer = '{"model": "news", "edits": {"added_in_a_later_release": 1}}'
    with site.queue.database.transaction() as connection:
        connection.execute(JOBS.update().where(JOBS.c.id == "a").values(request=newer))
    site.start_worker()
    assert site.end("b").state is State.SUCCEEDED
    assert site.queue.get("a").state is State.FAILED
    assert "cannot read" in site.queue.get("a").error
    assert [job for job, _ in site.starts()] == ["b"]


def test_a_job_that_died_while_publishing_does_not_keep_its_model_from_being_deleted(site):
    site.submit("a")
    site.queue.change("a", JOBS.c.worker.is_(None), state=State.RUNNING, publishing=True)
    other = Liveness(site.queue.database)
    other.acquire()
    assert site.queue.cancel_all("news") == ["a"]


def test_only_old_documents_that_no_job_needs_are_cleared_away(tmp_path):
    with Site(tmp_path, "") as site:
        needed = site.submit("a").documents
        for name in ("old", "new", "external/old"):
            site.queue.store.objects.create(f"jobs/documents/{name}", b"")
        for key in (needed, "jobs/documents/old", "jobs/documents/external/old"):
            os.utime(site.path / key, (0, 0))
        site.queue.delete_abandoned_files()
        kept = {needed, "jobs/documents/new", "jobs/documents/external/old"}
        assert set(site.stored_documents()) == kept
        database = b"".join(path.read_bytes() for path in site.path.glob("jobs/jobs.sqlite*"))
        assert needed.encode() in database
        assert b"zymurgy" not in database


def test_a_full_queue_refuses_jobs_for_its_model_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("topicserve_core.jobs.queue.MAX_UNFINISHED_JOBS", 2)
    with Site(tmp_path, "") as site:
        site.submit("a")
        site.submit("b")
        with pytest.raises(NotReady, match="news already has 2 unfinished jobs"):
            site.submit("c")
        assert len(site.stored_documents()) == 2
        site.submit("d", model="other")
        site.queue.cancel("a")
        assert site.submit("c").state is State.QUEUED


def test_pruning_spares_what_queued_and_running_jobs_need(store, tmp_path):
    with Site(tmp_path, "") as site:
        site.path, site.queue = store.objects.root, JobQueue(store)
        site.start_worker()
        site.submit("a hold")
        site.reach("a hold")
        *_, newest = [republish(store, "news", "news") for _ in range(3)]
        site.submit("b", model="news@2")
        store.promote(newest)
        for key in store.objects.keys("jobs/holds"):
            os.utime(site.path / key, (0, 0))
        site.queue.delete_abandoned_files()
        assert prune(store, "news", keep=1).versions == [3]
        site.queue.cancel("b")
        assert prune(store, "news", keep=1).versions == [2]
        site.end("a hold")
        assert prune(store, "news", keep=1).versions == [1]


@pytest.mark.parametrize(
    "url",
    ["mysql://u:s3cret@h/d", "postgresql://u:s3cret@h", "postgresql://u:a@s3cret@h/d", "s3cret"],
)
def test_a_bad_url_is_refused_without_being_quoted(tmp_path, url):
    with pytest.raises(InvalidInput, match="--jobs-url must be like") as failure:
        JobQueue(Store(tmp_path), url)
    assert "s3cret" not in str(failure.value)


def test_an_old_sqlite_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(NotReady, match=r"Jobs need SQLite 3\.35"):
        JobQueue(Store(tmp_path))
