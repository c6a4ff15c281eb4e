"""Samples the metrics that no call would set."""

import asyncio
import time

from prometheus_client import ProcessCollector

from topicserve_server.registry import Registry
from topicserve_server.scheduler import Scheduler
from topicserve_server.services.jobs import JobService
from topicserve_server.telemetry import metrics

_SECONDS = 1.0
_JOB_SECONDS = 5.0


async def monitor(registry: Registry, scheduler: Scheduler, jobs: JobService | None) -> None:
    """Run until cancelled. Jobs are sampled apart, since their database may be slow to fail."""
    loops = [_sample_process(registry, scheduler)]
    if jobs and not jobs.refusal:
        loops.append(_sample_jobs(jobs))
    await asyncio.gather(*loops)


async def _sample_process(registry: Registry, scheduler: Scheduler) -> None:
    metrics.PROCESSES.set(1)
    process, cpu_seconds = ProcessCollector(registry=None), 0.0
    while True:
        metrics.QUEUED_DOCUMENTS.set(scheduler.queued_documents())
        before, cpu_seconds = cpu_seconds, time.process_time()
        metrics.CPU_SECONDS.inc(cpu_seconds - before)
        for family in process.collect():
            if family.name == "process_resident_memory_bytes":
                metrics.MEMORY.set(family.samples[0].value)
        registry.sample_metrics()
        await asyncio.sleep(_SECONDS)


async def _sample_jobs(jobs: JobService) -> None:
    while True:
        if health := await jobs.health():
            for state, count in health.counts.items():
                metrics.JOBS.labels(state.name.lower()).set(count)
            metrics.OLDEST_JOB.set(health.oldest_queued_seconds)
            metrics.WORKERS.set(health.workers)
            metrics.HEARTBEAT.set(health.last_heartbeat)
        else:
            metrics.JOB_DATABASE_FAILURES.inc()
        await asyncio.sleep(_JOB_SECONDS)
