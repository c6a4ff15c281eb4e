"""Takes jobs from the queue one at a time, and records what becomes of each."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from topicserve_core.corpus import Document
from topicserve_core.edits.schema import FineTuneResult
from topicserve_core.errors import NotReady, TopicserveError, Unavailable, safe_traceback
from topicserve_core.jobs.database import JOBS
from topicserve_core.jobs.liveness import Liveness
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.jobs.records import Job, JobRequest, State

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_REPORT_SECONDS = 0.1
_UPKEEP_SECONDS = 1.0
_HEARTBEAT_SECONDS = 5.0
_TIDY_SECONDS = 600
_HAND_BACK_SECONDS = 3.0
# A job that kills its worker, such as by running out of memory, must not block its model for ever.
_MAX_ATTEMPTS = 3
# The pauses after which a job is tried again, when the store is unreachable.
_STORE_RETRY_SECONDS = (2, 10)
_T = TypeVar("_T")


# Does a job, given its id, request and documents, and the callbacks `progress` and `commit`. It
# calls `commit` before it publishes, which raises if the job was cancelled and otherwise makes it
# uncancellable. It may be called again for the same job, and must then not publish twice.
Work = Callable[
    [str, JobRequest, Sequence[Document], Callable[[str, float], None], Callable[[], None]],
    FineTuneResult,
]


class _Interrupted(Exception):
    """The job was cancelled, or another worker has it, or this one is stopping."""


class Runner:
    """One worker. It counts as alive once it is made."""

    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._liveness = Liveness(queue.database)
        self._mine = (JOBS.c.worker == self._liveness.id) & (JOBS.c.state == State.RUNNING)
        self._stopping = threading.Event()
        retry_forever(self._liveness.acquire)

    def run(self, work: Work, stopping: Callable[[], bool]) -> None:
        """Run jobs until `stopping`. The process must then exit, in case a job is slow to stop."""
        jobs = ThreadPoolExecutor(1, "jobs").submit(self._run_jobs, work)
        _log.info("Worker %s is ready for jobs", self._liveness.id)
        next_upkeep = next_beat = next_tidy = 0.0
        while not stopping():
            if (now := time.monotonic()) >= next_upkeep:
                next_upkeep = now + _UPKEEP_SECONDS
                try:
                    self._liveness.acquire()
                    if now >= next_beat:
                        next_beat = now + _HEARTBEAT_SECONDS
                        self._liveness.beat()
                    if now >= next_tidy:
                        next_tidy = now + _TIDY_SECONDS
                        self._queue.delete_abandoned_files()
                except Unavailable as error:
                    _warn_throttled(error)
            if wait([jobs], _POLL_SECONDS).done:
                jobs.result()  # It crashed, and so must the process, for its job to be recovered.
        self._stopping.set()
        wait([jobs], _HAND_BACK_SECONDS)

    def _run_jobs(self, work: Work) -> None:
        while not self._stopping.is_set():
            if job := retry_forever(lambda: self._queue.claim(self._liveness.id)):
                self._run_job(job, work)
            else:
                self._stopping.wait(_POLL_SECONDS)

    def _run_job(self, job: Job, work: Work) -> None:
        _log.info("Job %s on %s started", job.id, job.model)
        try:
            result = self._attempt(job, work)
        except _Interrupted:
            _log.info("Job %s was interrupted", job.id)
            attempts = JOBS.c.attempts - 1
            self._record(job, state=State.QUEUED, stage="", progress=0.0, attempts=attempts)
        except Exception as error:
            self._record(job, state=State.FAILED, stage="", error=_explain(job, error))
        else:
            _log.info("Job %s published %s@%d", job.id, job.model, result.version)
            self._record(
                job, state=State.SUCCEEDED, stage="", progress=1.0, result=result.model_dump_json()
            )

    def _attempt(self, job: Job, work: Work) -> FineTuneResult:
        if job.error:
            raise NotReady(job.error)
        # A job that died while publishing may be live already, so it gets one more attempt.
        if job.attempts > _MAX_ATTEMPTS + job.publishing:
            raise NotReady(
                f"The job's worker died {job.attempts - 1} times while running it, so it was given "
                "up. Check whether the worker ran out of memory."
            )
        progress = self._reporter(job)

        def commit() -> None:
            # This update and a cancel's exclude each other, so only one of them takes effect.
            if not self._record(job, publishing=True):
                raise _Interrupted

        def once() -> FineTuneResult:
            self._queue.pin_base(job.id, job.request)
            return work(job.id, job.request, self._queue.documents(job), progress, commit)

        for pause in _STORE_RETRY_SECONDS:
            try:
                return once()
            except Unavailable as error:
                _log.warning("Job %s will be tried again in %d s. %s", job.id, pause, error)
                self._stopping.wait(pause)
                progress("Starting again", 0.0)
        return once()

    def _reporter(self, job: Job) -> Callable[[str, float], None]:
        last_stage, next_report = "", 0.0

        def progress(stage: str, done: float) -> None:
            nonlocal last_stage, next_report
            if self._stopping.is_set():
                raise _Interrupted
            if stage == last_stage and time.monotonic() < next_report:
                return
            last_stage, next_report = stage, time.monotonic() + _REPORT_SECONDS
            if not self._record(job, stage=stage, progress=done):
                raise _Interrupted

        return progress

    def _record(self, job: Job, **values: Any) -> bool:
        """Update the job, and return True, if it is still running and still this worker's."""
        return retry_forever(lambda: self._queue.change(job.id, self._mine, **values)) is not None


def _explain(job: Job, error: Exception) -> str:
    """Log a job's failure, and return what its caller is told."""
    if isinstance(error, TopicserveError):
        _log.warning("Job %s failed. %s", job.id, error)
        return str(error).replace("\0", "")  # PostgreSQL cannot store that character.
    _log.error("Job %s failed with %s", job.id, safe_traceback(error))
    return f"The worker failed with {type(error).__name__}. Its log has the place."


def retry_forever(call: Callable[[], _T]) -> _T:
    """Wait for as long as the job database is unreachable."""
    while True:
        try:
            return call()
        except Unavailable as error:
            _warn_throttled(error)
            time.sleep(_UPKEEP_SECONDS)


def _warn_throttled(error: Unavailable) -> None:
    _warn_once(str(error), minute=time.monotonic() // 60)


@functools.lru_cache(maxsize=8)
def _warn_once(message: str, minute: float) -> None:
    _log.warning("%s. Trying again.", message.rstrip("."))
