"""Servers and workers that start, stop, die and lack what jobs need."""

import os
import shutil
import socket
import subprocess

import grpc
import psutil
import pytest

from tests.support import COMMAND, Server, topicserve, wait_until
from topicserve.v1.jobs_pb2 import WatchJobRequest
from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import FailedPreconditionError, JobState, TopicClient, UnavailableError

EDIT = {"add_keywords": {"Sports": ["coach"]}}


def children(server):
    return psutil.Process(server.process.pid).children()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_job(client):
    job = client.fine_tune("news", **EDIT)
    next(status for status in job.watch(200) if status.state is JobState.RUNNING)
    return job


def served_version(client):
    return client.infer_topics("news", ["a late goal"])[0].version


@pytest.mark.faults
def test_a_job_survives_kill_9_of_its_worker(store, jobs_url):
    server = Server(store.objects.root, "--jobs-url", jobs_url, worker="normal")
    with server, TopicClient(server.address) as client:
        job = start_job(client)
        [worker] = children(server)
        assert "s3cret" not in " ".join(worker.cmdline())
        worker.kill()
        assert (served_version(client), store.versions("news")) == (1, [1])
        assert job.wait(200).version == served_version(client) == 2
        [replacement] = children(server)
    assert is_gone(replacement)
    assert store.versions("news") == [1, 2]
    assert "s3cret" not in server.log()


@pytest.mark.faults
def test_a_job_survives_kill_9_of_its_server(store, jobs_url):
    server = Server(store.objects.root, "--jobs-url", jobs_url, worker="normal")
    with server, TopicClient(server.address) as client:
        job = start_job(client)
        [worker] = children(server)
        server.process.kill()
        wait_until(lambda: is_gone(worker))
        assert store.versions("news") == [1]

        port = server.address.rpartition(":")[2]
        with Server(store.objects.root, "--jobs-url", jobs_url, port=port, worker="normal"):
            assert job.wait(200).version == served_version(client) == 2
    assert store.versions("news") == [1, 2]


def test_any_server_follows_a_job_that_a_separate_worker_runs(store, postgres):
    variables = {"TOPICSERVE_JOBS_URL": postgres.new_url()}
    with (
        Server(store.objects.root, env=variables) as first,
        Server(store.objects.root, env=variables) as second,
        TopicClient(first.address) as asker,
        TopicClient(second.address) as follower,
    ):
        job = follower.get_job(asker.fine_tune("news", documents=["A zymurgy recipe"]).id)
        assert (job.state, job.no_worker, children(first)) == (JobState.QUEUED, True, [])
        variables |= {"TOPICSERVE_STORE": str(first.store), "TOPICSERVE_WORKER_PRIORITY": "normal"}
        with subprocess.Popen([COMMAND, "worker"], env=os.environ | variables) as worker:
            try:
                assert job.wait(200).version == served_version(follower) == 2
            finally:
                worker.terminate()
        assert worker.returncode == 0

        # A watch must not hold up the server's exit for the 20 seconds that calls are given.
        request = WatchJobRequest(id=asker.fine_tune("news", **EDIT).id)
        with grpc.insecure_channel(first.address) as channel:
            stream = TopicServiceStub(channel).WatchJob(request)
            assert next(stream).job.no_worker
            first.process.terminate()
            assert first.process.wait(15) == 0
    assert not list(first.store.glob("jobs/*.sqlite"))


def test_the_child_worker_yields_the_cpu_and_ends_with_its_server(store):
    with Server(store.objects.root, worker="idle") as server:
        [worker] = wait_until(lambda: children(server))
        wait_until(lambda: worker.nice() == 19)
        server.process.kill()
        wait_until(lambda: is_gone(worker), 200)


def check_serves_without_jobs(server, kind, message):
    with server, TopicClient(server.address) as client:
        with pytest.raises(kind, match=message):
            client.fine_tune("news", **EDIT, timeout=3)
        assert served_version(client) == 1
        return children(server)


def test_a_url_store_needs_a_jobs_url(store):
    url = store.objects.root.as_uri()
    server = Server(store.objects.root, worker="normal", url=url)
    assert not check_serves_without_jobs(server, FailedPreconditionError, "--jobs-url")
    refused = topicserve("worker", "--store", url, "--worker-priority", "normal")
    assert (refused.returncode, "--jobs-url" in refused.stderr) == (1, True)


def test_a_read_only_store_is_served(store):
    prefix = ()
    if os.getuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root can write anywhere, and there is no setpriv to stop it.")
        prefix = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override")
    store.objects.root.chmod(0o555)
    server = Server(store.objects.root, prefix=prefix, worker="normal")
    assert not check_serves_without_jobs(server, FailedPreconditionError, "read-only")


def test_a_server_whose_job_database_is_down_serves(store):
    with socket.socket() as reserved:  # It never listens, so connections are refused.
        reserved.bind(("127.0.0.1", 0))
        url = f"postgresql://jobs:s3cret@127.0.0.1:{reserved.getsockname()[1]}/jobs"
        server = Server(store.objects.root, "--jobs-url", url, worker="normal")
        assert check_serves_without_jobs(server, UnavailableError, "job database")
    assert "s3cret" not in server.log()
