"""The process that runs fine-tune jobs."""

import gc
import logging
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from topicserve_core.corpus import Document
from topicserve_core.edits.schema import FineTuneResult
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.jobs.records import JobRequest
from topicserve_core.jobs.runner import Runner, Work
from topicserve_core.store.copies import delete_unused
from topicserve_core.store.store import Store
from topicserve_core.system.cores import usable_cores
from topicserve_trainer.progress import Progress

if TYPE_CHECKING:
    from topicserve_core.inference.runtime import DeviceChoice

_log = logging.getLogger(__name__)


def run_worker(
    location: str,
    jobs_url: str | None,
    device: "DeviceChoice",
    *,
    yielding: bool,
    health_file: Path | None = None,
) -> NoReturn:
    """Run jobs until SIGINT or SIGTERM. A job under way then goes back to the queue.

    A `yielding` worker uses only the CPU time that nothing else wants, and leaves a core free.
    """
    if yielding:
        _lower_priority()
    # Read by torch and NumPy, which is why they are imported later.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(usable_cores() - yielding, 1)))
    # Threads that spin while they wait make a job many times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    store = Store(location)
    store.objects.require_writable()
    runner = Runner(JobQueue(store, jobs_url))
    delete_unused()  # The last worker may have been killed in a job.
    work = _warm_up(location, device)

    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))

    def stopping() -> bool:
        if health_file:
            with suppress(OSError):  # The check then fails, which is no reason to drop a job.
                health_file.touch()
        return bool(signals)

    runner.run(work, stopping)
    _log.info("The worker has stopped")
    os._exit(0)


def _lower_priority() -> None:
    """Only threads that start after this inherit it."""
    os.nice(19)
    with suppress(AttributeError, OSError):  # Linux alone has this class, which is lower still.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _warm_up(location: str, device: "DeviceChoice") -> Work:
    """Load what a job needs, so that the first is as quick as the rest."""
    import torch

    from topicserve_trainer.finetune.finetune import fine_tune
    from topicserve_trainer.training.device import choose_training_device

    training_device = choose_training_device(device)
    _log.info("Jobs run on %s, with %d CPU threads", training_device, torch.get_num_threads())
    # The first optimizer imports much more of torch.
    torch.optim.Adam([torch.zeros(1, device=training_device)]).step()
    gc.freeze()
    # A job makes millions of objects and few cycles, so the default would scan them in vain.
    gc.set_threshold(100_000)

    def work(
        job_id: str,
        request: JobRequest,
        documents: Sequence[Document],
        progress: Progress,
        commit: Callable[[], None],
    ) -> FineTuneResult:
        return fine_tune(
            Store(location, before_publish=commit),
            request.model,
            request.edits,
            documents,
            job_id=job_id,
            candidate_only=request.candidate_only,
            device=device,
            progress=progress,
        )

    return work
