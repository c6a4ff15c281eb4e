"""FineTune and the job RPCs; also DeleteModel and PruneModel, which need the job database."""

import asyncio
import functools
import hashlib
import logging
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import ParamSpec, TypeVar

from topicserve.v1 import jobs_pb2 as pb
from topicserve.v1 import models_pb2, topics_pb2
from topicserve_core.authors.names import as_author_id
from topicserve_core.corpus import Document, clean_names
from topicserve_core.edits.apply import apply_queued_edits, check_edits
from topicserve_core.edits.schema import Edits, TopicKeywords
from topicserve_core.errors import InvalidInput, NotFound, NotReady, TopicserveError, Unavailable
from topicserve_core.jobs.queue import JobQueue, check_id
from topicserve_core.jobs.records import Job, JobRequest, State
from topicserve_core.manifest import Manifest
from topicserve_core.store.prune import DEFAULT_KEEP, Deleted, delete, prune
from topicserve_core.store.references import Reference
from topicserve_server.process.child_worker import ChildWorker
from topicserve_server.registry import Registry
from topicserve_server.telemetry import metrics
from topicserve_server.transport.requests import check_texts, count_or, page_bounds

_log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.05
_SAMPLE_SECONDS = 5.0
_THREADS = 4
_P = ParamSpec("_P")
_T = TypeVar("_T")


class JobService:
    def __init__(self, registry: Registry, jobs_url: str | None) -> None:
        self._registry = registry
        self._jobs_url = jobs_url
        # Its own threads, so that a database that hangs cannot hold up the loading of models.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="jobs")
        self._polls: dict[str, asyncio.Task[pb.Job]] = {}
        self._stopping = False
        self.child: ChildWorker | None = None
        # Why this server can have no jobs, if it cannot.
        self.refusal = ""
        try:
            self._opened = JobQueue(registry.store, jobs_url)
        except NotReady as error:
            self.refusal = str(error)
            _log.info("FineTune is off. %s", error)

    def stop(self) -> None:
        """End every watch, which would otherwise hold up the server's exit."""
        self._stopping = True

    async def sample_metrics(self) -> None:
        """Run until cancelled."""
        while not self.refusal:
            try:
                health = await self._call(self._queue.health)
            except Unavailable:
                metrics.JOB_DATABASE_FAILURES.inc()
            else:
                for state, count in health.counts.items():
                    metrics.JOBS.labels(state.value).set(count)
                metrics.OLDEST_JOB.set(health.oldest_queued_seconds)
                metrics.WORKERS.set(health.workers)
                metrics.HEARTBEAT.set(health.last_heartbeat)
            await asyncio.sleep(_SAMPLE_SECONDS)

    async def FineTune(self, request: topics_pb2.FineTuneRequest) -> topics_pb2.FineTuneResponse:
        job_id = check_id(request.request_id or str(uuid.uuid4()), "request_id")
        digest = await self._call(_digest, request)
        repeated = functools.partial(self._call, self._queue.repeated, job_id, digest)
        if not (job := await repeated()):
            try:
                checked, documents = await self._checked(request)
            except TopicserveError:
                # The edits may be invalid only because a repeat of this call has just made them.
                if not (job := await repeated()):
                    raise
            else:
                job = await self._call(self._queue.submit, job_id, digest, checked, documents)
        return topics_pb2.FineTuneResponse(job=await self._describe(job))

    async def GetJob(self, request: pb.GetJobRequest) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=await self._get(check_id(request.id, "id")))

    async def ListJobs(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        before, size = page_bounds(request)
        if request.model:
            await self._call(self._registry.store.existing_aliases, request.model)
        jobs = await self._call(self._queue.newest, size + 1, model=request.model, before=before)
        token = str(jobs[size - 1].number) if len(jobs) > size else ""
        return pb.ListJobsResponse(
            jobs=await self._describe_all(jobs[:size]), next_page_token=token
        )

    async def WatchJob(self, request: pb.WatchJobRequest) -> AsyncIterator[pb.WatchJobResponse]:
        job = await self._get(check_id(request.id, "id"))
        yield pb.WatchJobResponse(job=job)
        while job.state in (pb.JOB_STATE_QUEUED, pb.JOB_STATE_RUNNING):
            if self._stopping:
                raise Unavailable("The server is stopping. The job goes on: watch it again.")
            last, job = job, await self._next_poll(job.id)
            if job != last:
                yield pb.WatchJobResponse(job=job)

    async def CancelJob(self, request: pb.CancelJobRequest) -> pb.CancelJobResponse:
        job = await self._call(self._queue.cancel, check_id(request.id, "id"))
        return pb.CancelJobResponse(job=await self._describe(job))

    async def DeleteModel(
        self, request: models_pb2.DeleteModelRequest
    ) -> models_pb2.DeleteModelResponse:
        return models_pb2.DeleteModelResponse(deletion=await self._delete(delete, request.model))

    async def PruneModel(
        self, request: models_pb2.PruneModelRequest
    ) -> models_pb2.PruneModelResponse:
        pruning = functools.partial(prune, keep=count_or(request.keep, DEFAULT_KEEP, "keep"))
        return models_pb2.PruneModelResponse(deletion=await self._delete(pruning, request.model))

    async def _delete(self, function: Callable[..., Deleted], model: str) -> models_pb2.Deletion:
        store = self._registry.store
        deleted = await self._call(function, store, model, jobs_url=self._jobs_url)
        await self._registry.settle_deletion()
        return models_pb2.Deletion(**asdict(deleted))

    @property
    def _queue(self) -> JobQueue:
        if self.refusal:
            raise NotReady(self.refusal)
        return self._opened

    async def _call(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await asyncio.wrap_future(self._threads.submit(function, *args, **kwargs))

    async def _checked(
        self, request: topics_pb2.FineTuneRequest
    ) -> tuple[JobRequest, list[Document]]:
        name, target = Reference.parse(request.model)
        # Read before the manifest, so that the edits of a job that ends now are in one of them.
        ahead = await self._call(self._queue.unfinished, name) if target == "live" else []
        manifest = await self._call(self._registry.store.manifest, request.model)
        edits = _edits(request, await self._author_ids(manifest, request.remove_authors))
        documents = await self._call(_documents, request.documents)
        edits = await self._call(self._check, manifest, edits, documents, ahead)
        # Resolve @candidate now: another job may replace it before this one runs.
        model = name if target == "live" else manifest.reference
        checked = JobRequest(model=model, edits=edits, candidate_only=request.candidate_only)
        return checked, documents

    def _check(
        self, manifest: Manifest, edits: Edits, documents: list[Document], ahead: list[Job]
    ) -> Edits:
        """The edits may fit the model as it is, or as the jobs ahead of them will leave it."""
        try:
            return check_edits(manifest, edits, documents)
        except (InvalidInput, NotFound):
            queued = []
            for job in ahead:
                if not job.request.candidate_only:
                    with suppress(NotReady):  # It has just ended, and its documents are gone.
                        queued.append((job.request.edits, self._queue.documents(job)))
            return check_edits(apply_queued_edits(manifest, queued), edits, documents)

    async def _author_ids(self, manifest: Manifest, authors: Sequence[str]) -> tuple[str, ...]:
        """One for each. An author whom the model lacks is no error, and the job reports it."""
        if not authors or not manifest.author_count:
            return tuple(map(as_author_id, authors))
        directory = (await self._registry.get(manifest.reference)).engine.authors.directory

        def identify(author: str) -> str:
            if (
                directory.find(author) is None
                and len(spellings := directory.spellings(author)) == 1
            ):
                return directory.author(spellings[0]).id
            return as_author_id(author)

        return await self._call(lambda: tuple(map(identify, authors)))

    async def _get(self, job_id: str) -> pb.Job:
        return await self._describe(await self._call(self._queue.get, job_id))

    async def _next_poll(self, job_id: str) -> pb.Job:
        """The job after the polling interval. All of its watchers share one read."""

        async def poll() -> pb.Job:
            await asyncio.sleep(_WATCH_SECONDS)
            del self._polls[job_id]
            return await self._get(job_id)

        if job_id not in self._polls:
            self._polls[job_id] = asyncio.create_task(poll())
        return await asyncio.shield(self._polls[job_id])

    async def _describe(self, job: Job) -> pb.Job:
        return (await self._describe_all([job]))[0]

    async def _describe_all(self, jobs: Sequence[Job]) -> list[pb.Job]:
        # Read-your-writes: once a caller is told that a version is live, it must be served.
        for name in {job.model for job in jobs if job.result and job.result.live}:
            with suppress(TopicserveError):  # The registry logs a version that does not load.
                await self._registry.settle(name)
        has_worker = (
            all(job.ended for job in jobs)
            or (self.child is not None and self.child.alive)
            or await self._call(self._queue.has_worker)
        )
        return [_message(job, no_worker=not (has_worker or job.ended)) for job in jobs]


def _digest(request: topics_pb2.FineTuneRequest) -> str:
    return hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()


def _edits(request: topics_pb2.FineTuneRequest, author_ids: tuple[str, ...]) -> Edits:
    return Edits(
        add_keywords=_keywords(request.add_keywords),
        remove_keywords=_keywords(request.remove_keywords),
        ban_keywords=_keywords(request.ban_keywords),
        add_topics=_keywords(request.add_topics),
        rename_topics=tuple((edit.topic, edit.new_name) for edit in request.rename_topics),
        merge_topics=tuple((edit.topic, edit.into) for edit in request.merge_topics),
        remove_topics=tuple(request.remove_topics),
        remove_documents=tuple(request.remove_documents),
        remove_authors=author_ids,
    )


def _keywords(edits: Iterable[topics_pb2.TopicKeywords]) -> TopicKeywords:
    return tuple((edit.topic, tuple(edit.keywords)) for edit in edits)


def _documents(messages: Iterable[topics_pb2.TrainingDocument]) -> list[Document]:
    documents = [
        Document(m.id, m.text, clean_names(m.labels), clean_names(m.authors)) for m in messages
    ]
    if documents:
        check_texts([document.text for document in documents], "documents", ".text")
    return documents


def _message(job: Job, *, no_worker: bool) -> pb.Job:
    stage = job.stage or job.state.capitalize()
    if no_worker:
        stage = "Waiting for a worker"
    elif job.state is State.QUEUED:
        stage = "Waiting for its turn"
    message = pb.Job(
        id=job.id,
        model=job.model,
        state=pb.JobState.Value(f"JOB_STATE_{job.state.name}"),
        stage=stage,
        progress=job.progress,
        no_worker=no_worker,
        result=pb.JobResult(**job.result.model_dump()) if job.result else None,
        error=job.error,
    )
    message.create_time.FromMilliseconds(int(job.created * 1e3))
    message.update_time.FromMilliseconds(int(job.updated * 1e3))
    return message
