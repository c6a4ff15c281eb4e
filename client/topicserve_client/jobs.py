"""Handles on fine-tuning jobs."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, TypeVar

import grpc

from topicserve.v1 import jobs_pb2
from topicserve_client import errors, replies
from topicserve_client.methods import tuning
from topicserve_client.results import JobResult, JobState, JobStatus
from topicserve_client.transport.connection import AsyncConnection, Connection

_log = logging.getLogger("topicserve_client")
C = TypeVar("C", Connection, AsyncConnection)

# A watch is reopened this often, in case its connection has been dropped silently.
_WATCH_SECONDS = 300.0
_REOPEN_PAUSE_SECONDS = 0.1
# How a watch ends when its server stops, or its time is up.
_INTERRUPTIONS = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
}


class _Handle(JobStatus, Generic[C]):
    """A job as it was last seen."""

    def __init__(self, connection: C, status: JobStatus) -> None:
        self._connection: C = connection
        self._update(status)

    def _update(self, status: JobStatus) -> JobStatus:
        vars(self).update(vars(status))
        return status

    def _outcome(self) -> JobResult:
        if self.state is JobState.CANCELLED:
            raise errors.JobCancelledError(f"Job {self.id} was cancelled.", reason="JOB_CANCELLED")
        if self.result is None:
            raise errors.JobFailedError(f"Job {self.id} failed: {self.error}", reason="JOB_FAILED")
        return self.result


class _Watch:
    """One caller's watch, across however many streams it takes."""

    def __init__(self, job: _Handle[Any], timeout: float | None) -> None:
        self.request = jobs_pb2.WatchJobRequest(id=job.id)
        self._job = job
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._last: JobStatus | None = None

    @property
    def ended(self) -> bool:
        return self._last is not None and self._last.done

    def changes(self, status: JobStatus) -> list[JobStatus]:
        """The status, unless it repeats the last one."""
        last, self._last = self._last, self._job._update(status)
        if status.no_worker and not (last and last.no_worker):
            _log.warning("Job %s is waiting for a worker (`topicserve worker`).", status.id)
        return [] if status == last else [status]

    def poll_seconds(self, usual: float | None) -> float | None:
        """The deadline for getting the job: the client's own, unless the watch ends sooner."""
        left = max(self._deadline - time.monotonic(), 0.5)
        return usual if left >= (usual or math.inf) else left

    def stream_seconds(self) -> float:
        """The deadline for the next stream. Raises if the caller's time is up."""
        left = self._deadline - time.monotonic()
        if left > 0:
            return min(left, _WATCH_SECONDS)
        job = self._job
        stage = "no worker is alive" if job.no_worker else job.stage
        raise errors.DeadlineExceededError(
            f"Job {job.id} is still {job.state} ({stage}). It goes on: wait again, or cancel it."
        )

    def raise_unless_interrupted(self, failure: grpc.RpcError) -> None:
        if failure.code() not in _INTERRUPTIONS:
            raise errors.from_rpc(failure) from None


class Job(_Handle[Connection]):
    """A fine-tune. Its fields are those of `JobStatus`, and each method brings them up to date."""

    def refresh(self) -> JobStatus:
        """Get the job as it is now."""
        return self._update(self._connection.run(tuning.get_job(self.id)))

    def cancel(self) -> JobStatus:
        """Cancel the job, unless it has ended."""
        return self._update(self._connection.run(tuning.cancel_job(self.id)))

    def wait(self, timeout: float | None = None) -> JobResult:
        """Wait for the new version. Raises JobFailedError or JobCancelledError if there is none."""
        for _ in self.watch(timeout):
            pass
        return self._outcome()

    def watch(self, timeout: float | None = None) -> Iterator[JobStatus]:
        """Yield the job now and at each change until it ends, through restarts of the server."""
        connection, watch = self._connection, _Watch(self, timeout)
        while True:
            poll = tuning.get_job(self.id, timeout=watch.poll_seconds(connection.timeout))
            yield from watch.changes(connection.run(poll))
            if watch.ended:
                return
            stream = connection.watch(watch.request, watch.stream_seconds())
            try:
                for reply in stream:
                    yield from watch.changes(replies.job(reply.job))
            except grpc.RpcError as failure:
                watch.raise_unless_interrupted(failure)
            finally:
                stream.cancel()
            if watch.ended:
                return
            time.sleep(_REOPEN_PAUSE_SECONDS)


class AsyncJob(_Handle[AsyncConnection]):
    """`Job`, for asyncio."""

    async def refresh(self) -> JobStatus:
        """Get the job as it is now."""
        return self._update(await self._connection.run(tuning.get_job(self.id)))

    async def cancel(self) -> JobStatus:
        """Cancel the job, unless it has ended."""
        return self._update(await self._connection.run(tuning.cancel_job(self.id)))

    async def wait(self, timeout: float | None = None) -> JobResult:
        """Wait for the new version. Raises JobFailedError or JobCancelledError if there is none."""
        async for _ in self.watch(timeout):
            pass
        return self._outcome()

    async def watch(self, timeout: float | None = None) -> AsyncIterator[JobStatus]:
        """Yield the job now and at each change until it ends, through restarts of the server."""
        connection, watch = self._connection, _Watch(self, timeout)
        while True:
            poll = tuning.get_job(self.id, timeout=watch.poll_seconds(connection.timeout))
            for status in watch.changes(await connection.run(poll)):
                yield status
            if watch.ended:
                return
            stream = connection.watch(watch.request, watch.stream_seconds())
            try:
                async for reply in stream:
                    for status in watch.changes(replies.job(reply.job)):
                        yield status
            except grpc.RpcError as failure:
                watch.raise_unless_interrupted(failure)
            finally:
                stream.cancel()
            if watch.ended:
                return
            await asyncio.sleep(_REOPEN_PAUSE_SECONDS)
