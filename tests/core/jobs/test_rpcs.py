"""FineTune and the job RPCs, on the shared server and its real worker."""

import grpc
import pytest

from tests.support import wait_until
from topicserve.v1 import jobs_pb2, topics_pb2
from topicserve_client import (
    AlreadyExistsError,
    InvalidArgumentError,
    JobCancelledError,
    JobState,
    NotFoundError,
)
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.store.store import Store

RENAME = {"rename_topics": {"Food": "Cooking"}}


def test_a_document_is_learnt_and_served_as_soon_as_the_job_says_so(client, server, new_model):
    text = "The zymurgy guild met to discuss wort"
    client.infer_topics(new_model, [text])
    job = client.fine_tune(new_model, documents=[{"text": text, "labels": [" Food "]}])
    seen = list(job.watch(timeout=120))
    [doc] = client.infer_topics(new_model, [text])
    assert (doc.version, doc.label, job.result.live) == (2, "Food", True)
    assert JobState.RUNNING in {status.state for status in seen}
    assert [s.progress for s in seen] == sorted(s.progress for s in seen)
    assert not any(status.no_worker for status in seen)
    assert "zymurgy" not in server.log()

    queue = JobQueue(Store(server.store))
    record = queue.get(job.id)
    assert record.publishing  # Or a cancel could still have claimed it after it went live.
    wait_until(lambda: not (server.store / record.documents).exists())


def test_edits_sent_together_all_take_effect(client, new_model):
    first = client.fine_tune(new_model, **RENAME)
    second = client.fine_tune(new_model, rename_topics={"Sports": "Games"})
    assert (second.wait(120).base_version, first.wait().version) == (2, 2)
    assert {"Cooking", "Games"} <= {topic.name for topic in client.list_topics(new_model)}
    assert [job.id for job in client.list_jobs(new_model, page_size=1)] == [second.id, first.id]


def test_a_repeat_is_the_same_job_even_when_its_edit_is_no_longer_valid(client, new_model):
    request_id = f"{new_model}/ünïcode id"
    result = client.fine_tune(new_model, **RENAME, request_id=request_id).wait(120)
    with pytest.raises(NotFoundError):
        client.fine_tune(new_model, **RENAME)
    assert client.fine_tune(new_model, **RENAME, request_id=request_id).result == result
    with pytest.raises(AlreadyExistsError):
        client.fine_tune(new_model, **RENAME, request_id=request_id, candidate_only=True)
    assert len(list(client.list_jobs(new_model))) == 1


def test_a_cancelled_job_publishes_nothing(client, new_model):
    job = client.fine_tune(new_model, add_keywords={"Sports": ["coach"]})
    next(status for status in job.watch(120) if status.state is not JobState.QUEUED)
    assert job.cancel().state is JobState.CANCELLED
    with pytest.raises(JobCancelledError):
        job.wait()
    assert client.fine_tune(new_model, **RENAME).wait(120).version == 2


def test_a_job_can_build_on_the_candidate(client, new_model):
    assert not client.fine_tune(new_model, **RENAME, candidate_only=True).wait(120).live
    job = client.fine_tune(f"{new_model}@candidate", rename_topics={"Cooking": "Meals"})
    assert (job.model, job.wait(120).base_version) == (new_model, 2)


def test_no_record_names_a_removed_author(client, server, new_model):
    client.fine_tune(new_model, remove_authors=["tansy FLITTERMOUSE"]).wait(120)
    with pytest.raises(NotFoundError):
        client.author_interests(new_model, "Tansy Flittermouse")
    for path in server.store.glob("jobs/jobs.sqlite*"):
        assert path.is_dir() or b"flittermouse" not in path.read_bytes().lower()


@pytest.mark.parametrize(
    ("model", "edits", "kind", "field"),
    [
        ("newz", RENAME, NotFoundError, "model"),
        ("news@9", RENAME, NotFoundError, "model"),
        ("news", {"remove_topics": ["Fod"]}, NotFoundError, "remove_topics[0]"),
        ("news", {"documents": ["ok", " "]}, InvalidArgumentError, "documents[1].text"),
        ("news", {"documents": ["a" * 2_000_001]}, InvalidArgumentError, "documents[0].text"),
        ("news", {**RENAME, "request_id": "a\0b"}, InvalidArgumentError, "request_id"),
    ],
)
def test_a_bad_request_is_refused_at_once_and_queues_nothing(client, model, edits, kind, field):
    with pytest.raises(kind) as failure:
        client.fine_tune(model, **edits)
    assert failure.value.field == field
    assert not list(client.list_jobs("news"))


def test_an_unknown_job_is_not_found(stub):
    for call in (
        lambda: stub.GetJob(jobs_pb2.GetJobRequest(id="nope")),
        lambda: stub.CancelJob(jobs_pb2.CancelJobRequest(id="nope")),
        lambda: next(stub.WatchJob(jobs_pb2.WatchJobRequest(id="nope"))),
        lambda: stub.ListJobs(jobs_pb2.ListJobsRequest(model="nope")),
    ):
        with pytest.raises(grpc.RpcError) as failure:
            call()
        assert failure.value.code() is grpc.StatusCode.NOT_FOUND


def test_requests_without_an_id_are_separate_jobs(stub, new_model):
    rename = topics_pb2.TopicRename(topic="Food", new_name="Cooking")
    request = topics_pb2.FineTuneRequest(
        model=new_model, rename_topics=[rename], candidate_only=True
    )
    first, second = (stub.FineTune(request).job for _ in range(2))
    assert first.id != second.id
    *_, last = stub.WatchJob(jobs_pb2.WatchJobRequest(id=second.id), timeout=120)
    assert (last.job.state, last.job.result.version) == (jobs_pb2.JOB_STATE_SUCCEEDED, 3)
