"""The job handle. Where a job must stay queued, the server has no worker."""

import itertools
import shutil
import threading

import grpc
import pytest

from tests.client.relay import Relay
from tests.support import Server, wait_until
from topicserve_client import (
    AlreadyExistsError,
    DeadlineExceededError,
    JobCancelledError,
    JobFailedError,
    JobState,
    TopicClient,
    UnavailableError,
)

EDIT = {"add_keywords": {"Sports": ["hockey"]}}


@pytest.fixture(scope="module")
def workerless(trained_store, tmp_path_factory):
    with Server(shutil.copytree(trained_store, tmp_path_factory.mktemp("idle") / "store")) as idle:
        yield idle


@pytest.fixture
def relay(workerless):
    with Relay(workerless.address) as running:
        yield running


def test_a_job_is_watched_to_its_result(connect, server, new_model):
    job = connect(server.address).fine_tune(new_model, **EDIT, candidate_only=True)
    seen = list(job.watch(timeout=120))
    assert [status.done for status in seen] == [False] * (len(seen) - 1) + [True]
    assert all(earlier != later for earlier, later in itertools.pairwise(seen))
    result = job.wait()
    assert (result.model, result.base_version, result.version) == (new_model, 1, 2)
    assert not result.live and result.reason
    assert result.before["accuracy"] > 0.5 and result.after["accuracy"] > 0.5
    assert (job.state, job.result) == (JobState.SUCCEEDED, result)


def test_waiting_for_a_failed_job_raises_its_error(connect, server, new_model):
    sdk = connect(server.address)
    # Both are valid when they are sent, but the first takes away what the second needs.
    sdk.fine_tune(new_model, remove_topics="Food")
    job = sdk.fine_tune(new_model, rename_topics={"Food": "Cooking"})
    with pytest.raises(JobFailedError, match="Food"):
        job.wait(timeout=120)
    assert job.state is JobState.FAILED


def test_a_lost_reply_does_not_queue_the_job_twice(sdk, relay):
    def lose_the_first_reply(method, context):
        relay.after = lambda *_: None
        context.abort(grpc.StatusCode.UNAVAILABLE, "Gone.")

    earlier = [job.id for job in sdk.list_jobs("news")]
    relay.after = lose_the_first_reply
    job = sdk.fine_tune("news", **EDIT)
    assert [method for method, _ in relay.calls].count("FineTune") == 2
    assert [job.id for job in sdk.list_jobs(page_size=1)] == [job.id, *earlier]


def test_a_request_id_stands_for_one_request(sdk):
    job = sdk.fine_tune("news", **EDIT)
    assert sdk.fine_tune("news", **EDIT, request_id=job.id).create_time == job.create_time
    with pytest.raises(AlreadyExistsError):
        sdk.fine_tune("news", remove_topics="Food", request_id=job.id)


def test_a_wait_that_times_out_leaves_the_job_alone(sdk, caplog):
    job = sdk.fine_tune("news", **EDIT)
    with pytest.raises(DeadlineExceededError, match=r"still queued.*no worker"):
        job.wait(timeout=0.2)
    assert caplog.text.count("waiting for a worker") == 1
    assert job.refresh().state is JobState.QUEUED
    assert job.cancel().state is job.state is sdk.get_job(job.id).state is JobState.CANCELLED


def test_a_wait_outlives_a_restart(sdk, relay, workerless):
    job = sdk.fine_tune("news", **EDIT)

    def restart_then_cancel():
        wait_until(lambda: relay.calls[-1][0] == "WatchJob")
        relay.restart(after=0.3)
        with TopicClient(workerless.address) as other:
            other.cancel_job(job.id)

    threading.Thread(target=restart_then_cancel).start()
    with pytest.raises(JobCancelledError):
        job.wait(timeout=60)


def test_a_wait_ends_if_the_server_never_comes_back(connect, relay):
    watch = connect(relay.target, timeout=1).fine_tune("news", **EDIT, timeout=30).watch()
    assert next(watch).state is JobState.QUEUED
    relay.stop()
    with pytest.raises(UnavailableError, match="Could not reach"):
        next(watch)
