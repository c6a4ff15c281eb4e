"""Samples the metrics that no call would set."""

import asyncio
import time

from prometheus_client import ProcessCollector

from topicserve_server.batching import Scheduler
from topicserve_server.registry import Registry
from topicserve_server.telemetry import metrics

_SECONDS = 1.0


async def sample_process_metrics(registry: Registry, scheduler: Scheduler) -> None:
    """Run until cancelled."""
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
