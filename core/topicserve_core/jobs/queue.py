"""Queueing, claiming, finding and cancelling jobs."""

import json
import logging
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits, FineTuneResult
from topicserve_core.errors import Conflict, InvalidInput, NotFound, NotReady, Unavailable, quoted
from topicserve_core.jobs.database import HEARTBEATS, JOBS, Database
from topicserve_core.jobs.liveness import dead_workers, living_workers
from topicserve_core.jobs.records import UNFINISHED, Job, JobRequest, QueueHealth, State
from topicserve_core.store.locks import store_lock
from topicserve_core.store.migrate import upgrade_job_request
from topicserve_core.store.pins import PINS, pin, pin_keys
from topicserve_core.store.references import Reference
from topicserve_core.store.segments import StoredDocument, read_segments, write_segment
from topicserve_core.store.store import Store

_log = logging.getLogger(__name__)

MAX_UNFINISHED_JOBS = 1_000
_MAX_ID_LENGTH = 200
_DOCUMENTS = "jobs/documents"
# A younger file that no job needs may belong to one that is being queued.
_ABANDONED_AFTER = timedelta(hours=1)
_REDACTED_ERROR = "Its message was erased, since documents or authors were removed."
_UNREADABLE_ERROR = "This release cannot read the job's request. Upgrade, and send it again."
_IS_UNFINISHED = JOBS.c.state.in_(UNFINISHED)
# A worker is on it. A cancelled job counts until its worker has noticed and stopped.
_IS_CLAIMED = JOBS.c.state.in_((State.RUNNING, State.CANCELLED)) & JOBS.c.worker.is_not(None)
_BUSY_MODELS = sa.select(JOBS.c.model).where(_IS_CLAIMED).correlate(None)
_NEXT_JOB = (
    sa.select(sa.func.min(JOBS.c.number))
    .where(_IS_UNFINISHED, JOBS.c.model.not_in(_BUSY_MODELS))
    .correlate(None)
)
_BY_ID = JOBS.select().where(JOBS.c.id == sa.bindparam("id"))


def check_id(job_id: str, field: str) -> str:
    if not (0 < len(job_id) <= _MAX_ID_LENGTH and job_id.isprintable()):
        raise InvalidInput(
            f"{field} is {quoted(job_id)}. Use from 1 to {_MAX_ID_LENGTH} printable characters.",
            field=field,
        )
    return job_id


class JobQueue:
    """A store's jobs. Any number of threads and processes may share them. Every method blocks."""

    def __init__(self, store: Store, jobs_url: str | None = None) -> None:
        self.store = store
        self.database = Database(store.objects, jobs_url)
        # A separate prefix, or a prune without this --jobs-url would delete them as garbage.
        self._documents = f"{_DOCUMENTS}/external" if jobs_url else _DOCUMENTS

    def close(self) -> None:
        self.database.engine.dispose()

    def submit(
        self, job_id: str, digest: str, request: JobRequest, documents: Sequence[Document]
    ) -> Job:
        """Queue a job, or return the one that this request has queued already."""
        name, target = Reference.parse(request.model)
        self._require_room(name)
        self.store.objects.require_writable()
        key = f"{self._documents}/{uuid.uuid4().hex}.json.gz" if documents else None
        with store_lock(self.store.objects):
            if target != "live":
                self._pin_base(job_id, request)
            if key:
                stored = [StoredDocument(d.id, d.text, d.labels, d.authors) for d in documents]
                write_segment(self.store.objects, key, stored)
            insert = JOBS.insert().values(
                id=job_id,
                model=name,
                digest=digest,
                request=request.model_dump_json(exclude_defaults=True),
                documents=key,
                state=State.QUEUED,
            )
            with self.database.transaction() as connection, suppress(sa.exc.IntegrityError):
                connection.execute(insert)  # It fails if the id is taken.
        job = self.get(job_id)
        if job.documents != key:
            self._delete(key)
        return _same_request(job, digest)

    def claim(self, worker: str) -> Job | None:
        """Give an idle worker the oldest unfinished job whose model no other worker is on.

        So a dead worker's job starts again ahead of its model's later ones.
        """
        claimed = self._run(JOBS.select().where(_IS_CLAIMED))
        # This worker is idle, so any claim of its own is over too.
        own = {job.worker for job in claimed} & {worker}
        if gone := own | dead_workers(self.database, claimed):
            release = JOBS.update().where(_IS_CLAIMED, JOBS.c.worker.in_(gone))
            self._run(release.values(worker=None, updated=JOBS.c.updated).returning(JOBS))
        with self.database.transaction() as connection:
            if connection.scalar(_NEXT_JOB) is None:  # An idle poll takes no write lock.
                return None
            self.database.serialize(connection)
            start = JOBS.update().values(
                state=State.RUNNING,
                stage="Starting",
                progress=0.0,
                worker=worker,
                attempts=JOBS.c.attempts + 1,
            )
            start = start.where(JOBS.c.number == _NEXT_JOB.scalar_subquery(), _IS_UNFINISHED)
            row = connection.execute(start.returning(JOBS)).mappings().first()
        return _job(**row) if row else None

    def pin_base(self, job_id: str, request: JobRequest) -> None:
        """Keep the version that the job builds on from being pruned until it ends."""
        self.store.objects.require_writable()
        with store_lock(self.store.objects):
            self._pin_base(job_id, request)

    def repeated(self, job_id: str, digest: str) -> Job | None:
        """The job that this request has queued already, if any."""
        try:
            return _same_request(self.get(job_id), digest)
        except NotFound:
            return None

    def get(self, job_id: str) -> Job:
        if not (jobs := self._run(_BY_ID, {"id": job_id})):
            raise NotFound(f"There is no job {quoted(job_id)}.", field="id")
        return jobs[0]

    def newest(self, count: int, *, model: str = "", before: int = 0) -> list[Job]:
        """Newest first: of one model if it is given, and numbered below `before` unless it is 0."""
        query = JOBS.select().order_by(JOBS.c.number.desc()).limit(count)
        if model:
            query = query.where(JOBS.c.model == model)
        if before:
            query = query.where(JOBS.c.number < before)
        return self._run(query)

    def unfinished(self, model: str) -> list[Job]:
        """In the order that they run."""
        query = JOBS.select().where(_IS_UNFINISHED, JOBS.c.model == model)
        return self._run(query.order_by(JOBS.c.number))

    def health(self) -> QueueHealth:
        by_state = sa.select(JOBS.c.state, sa.func.count()).group_by(JOBS.c.state)
        oldest = sa.select(sa.func.min(JOBS.c.created)).where(JOBS.c.state == State.QUEUED)
        with self.database.transaction() as connection:
            counts = {State(state): count for state, count in connection.execute(by_state)}
            queued_at = connection.scalar(oldest)
            heartbeat = connection.scalar(sa.select(sa.func.max(HEARTBEATS.c.time)))
        return QueueHealth(
            counts=dict.fromkeys(State, 0) | counts,
            oldest_queued_seconds=max(time.time() - queued_at, 0) if queued_at else 0,
            workers=len(living_workers(self.database)),
            last_heartbeat=heartbeat or 0,
        )

    def cancel(self, job_id: str) -> Job:
        """Cancel a job unless it has ended or is publishing. The worker stops when it notices."""
        stoppable = _IS_UNFINISHED & ~JOBS.c.publishing
        return self.change(job_id, stoppable, state=State.CANCELLED, stage="") or self.get(job_id)

    def cancel_all(self, model: str) -> list[str]:
        """Cancel a model's jobs, and return their ids. Needs the exclusive store lock."""
        jobs = self.unfinished(model)
        orphaned = JOBS.c.worker.is_(None) | JOBS.c.worker.in_(dead_workers(self.database, jobs))
        stoppable = _IS_UNFINISHED & (~JOBS.c.publishing | orphaned)
        for job in jobs:
            self.change(job.id, stoppable, state=State.CANCELLED, stage="")
            if not self.get(job.id).ended:
                raise NotReady(f"A job is publishing a version of {model}. Try again when it ends.")
        return [job.id for job in jobs]

    def forget(self, model: str) -> int:
        """Delete a model's jobs, which have all ended, and return how many there were."""
        with self.database.transaction() as connection:
            count = connection.execute(JOBS.delete().where(JOBS.c.model == model)).rowcount
        self.database.vacuum()
        return count

    def redact(self, model: str) -> int:
        """Erase the edits, warnings and errors of a model's ended jobs, and count those changed.

        These quote documents' ids and words.
        """
        count = 0
        for job in self._run(JOBS.select().where(~_IS_UNFINISHED, JOBS.c.model == model)):
            request = job.request.model_copy(update={"edits": Edits()})
            result = job.result and job.result.model_copy(update={"warnings": ()})
            error = job.error and _REDACTED_ERROR
            if (request, result, error) != (job.request, job.result, job.error):
                count += 1
                values = {
                    "request": request.model_dump_json(exclude_defaults=True),
                    "result": result and result.model_dump_json(),
                    "error": error,
                    "updated": job.updated,
                }
                self._run(JOBS.update().where(JOBS.c.id == job.id).values(values).returning(JOBS))
        self.database.vacuum()
        return count

    def change(self, job_id: str, condition: sa.ColumnElement[bool], **values: Any) -> Job | None:
        """Update a job if the condition holds, and return it. One that ends loses its files."""
        update = JOBS.update().where(JOBS.c.id == job_id, condition).values(values)
        job = next(iter(self._run(update.returning(JOBS))), None)
        if job and job.ended:
            self._delete(job.documents)
            with suppress(Unavailable):
                for key in pin_keys(self.store.objects, job.model, [job.id]):
                    self._delete(key)
        return job

    def has_worker(self) -> bool:
        return bool(living_workers(self.database))

    def documents(self, job: Job) -> list[Document]:
        stored = read_segments(self.store.objects, [job.documents] if job.documents else [])
        return [Document(d.id, d.text, d.labels, d.authors) for d in stored]

    def delete_abandoned_files(self) -> None:
        """The documents and pins left by a process that died as it queued or ended a job."""
        objects, cutoff = self.store.objects, datetime.now(UTC) - _ABANDONED_AFTER
        written = self._document_files() | objects.keys(PINS)
        old = {key for key, when in written.items() if when < cutoff}
        jobs = self._run(JOBS.select().where(_IS_UNFINISHED))
        for name in {job.model for job in jobs}:
            old -= pin_keys(objects, name, (job.id for job in jobs))
        for key in old - {job.documents for job in jobs}:
            self._delete(key)

    def delete_unneeded_files(self, model: str) -> int:
        """Delete and count the documents that no job needs, and the pins of a model's ended jobs.

        The caller holds the exclusive store lock, so no job is being queued.
        """
        objects = self.store.objects
        with self.database.transaction() as connection:
            needed = set(connection.scalars(sa.select(JOBS.c.documents).where(_IS_UNFINISHED)))
            query = sa.select(JOBS.c.id).where(~_IS_UNFINISHED, JOBS.c.model == model)
            ended = connection.scalars(query).all()
        keys = pin_keys(objects, model, ended) | (self._document_files().keys() - needed)
        for key in keys:
            objects.delete(key)
        return len(keys)

    def _document_files(self) -> dict[str, datetime]:
        """When each was written. Those of jobs in another database are left out."""
        files, folders = self.store.objects.keys(_DOCUMENTS), (_DOCUMENTS, self._documents)
        return {key: when for key, when in files.items() if key.rpartition("/")[0] in folders}

    def _pin_base(self, job_id: str, request: JobRequest) -> None:
        reference = Reference.parse(request.model)
        with suppress(NotFound):  # The job itself says so.
            pin(self.store.objects, reference.name, job_id, self.store.resolve(reference))

    def _require_room(self, model: str) -> None:
        count = sa.select(sa.func.count()).where(_IS_UNFINISHED, JOBS.c.model == model)
        with self.database.transaction() as connection:
            if connection.execute(count).scalar_one() >= MAX_UNFINISHED_JOBS:
                raise NotReady(
                    f"{model} already has {MAX_UNFINISHED_JOBS:,} unfinished jobs, which is the "
                    "limit. Check that a worker is running, wait or cancel some, and send many "
                    "edits in one request.",
                    field="model",
                )

    def _run(self, statement: sa.Executable, parameters: dict[str, str] | None = None) -> list[Job]:
        with self.database.transaction() as connection:
            rows = connection.execute(statement, parameters).mappings().all()
        return [_job(**row) for row in rows]

    def _delete(self, key: str | None) -> None:
        try:
            if key:
                self.store.objects.delete(key)
        except Unavailable as error:  # A worker tries again, and so does a prune, which then fails.
            _log.warning("Cannot delete %s, which no job needs. %s", key, error)


def _job(request: str, result: str | None, **fields: Any) -> Job:
    try:
        parsed = JobRequest.model_validate(upgrade_job_request(json.loads(request)))
    except ValueError:  # Raising would stop every worker, for every model.
        parsed = JobRequest(model=fields["model"], edits=Edits())
        fields["error"] = fields["error"] or _UNREADABLE_ERROR
    return Job(
        request=parsed,
        result=FineTuneResult.model_validate_json(result) if result else None,
        **fields,
    )


def _same_request(job: Job, digest: str) -> Job:
    if job.digest != digest:
        raise Conflict(
            f"The request id {quoted(job.id)} was used for a different request, on {job.model}. "
            "Give each request an id of its own.",
            field="request_id",
        )
    return job
