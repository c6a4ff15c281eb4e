"""What is known of a job."""

from enum import StrEnum

from topicserve_core.edits.schema import Edits, FineTuneResult
from topicserve_core.record import Record


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (State.QUEUED, State.RUNNING)


class JobRequest(Record):
    # "news" or "news@3"
    model: str
    edits: Edits
    candidate_only: bool = False


class Job(Record):
    """A row of the jobs table. Job in jobs.proto describes what callers see of it."""

    # Rises with each job.
    number: int
    id: str
    model: str
    # Of the request as it was sent, to tell a repeat from a reused id.
    digest: str
    request: JobRequest
    # The key in the store of the request's documents, which last until the job ends.
    documents: str | None
    state: State
    stage: str
    progress: float
    result: FineTuneResult | None
    error: str
    worker: str | None
    # How many times it was started, not counting those that a stopping worker handed back.
    attempts: int
    # It has begun to write a version to the store, so it cannot be cancelled.
    publishing: bool
    # Seconds since the epoch.
    created: float
    updated: float

    @property
    def ended(self) -> bool:
        return self.state not in UNFINISHED


class QueueHealth(Record):
    """What monitoring is told of a store's jobs."""

    # Every state is a key.
    counts: dict[State, int]
    # 0 if none is queued.
    oldest_queued_seconds: float
    workers: int
    # Of any worker, in seconds since the epoch; 0 if there has never been one.
    last_heartbeat: float
