"""A real worker whose jobs follow a script, so that a test can stop one at an exact moment.

Run as `python scripted_worker.py STORE JOBS_URL GATES`. A job's id is its script: "a hold" trains
until the file GATES/"a hold" exists. Each start is a line in GATES/starts.
"""

import os
import signal
import sys
import time
from pathlib import Path

from topicserve_core.edits.schema import FineTuneResult
from topicserve_core.errors import InvalidInput, Unavailable
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.jobs.runner import Runner
from topicserve_core.store.store import Store


def work(job_id, request, documents, progress, commit):
    gate, action = gates / job_id, job_id.partition(" ")[2]
    with (gates / "starts").open("a") as starts:
        starts.write(f"{job_id}\t{os.getpid()}\n")
    progress("Training", 0.5)
    while action == "hold" and not gate.exists():
        progress("Training", 0.5)
        time.sleep(0.01)
    if action == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "refuse":
        raise InvalidInput("No such luck.")
    if action == "bug":
        raise KeyError(documents[0].text)
    if action == "outage" and not gate.exists():
        gate.touch()
        raise Unavailable("The store failed.")
    while action == "hold silently" and not gate.exists():
        time.sleep(0.01)
    commit()
    progress("Writing", 0.9)
    while action == "hold publishing" and not gate.exists():
        time.sleep(0.01)
    (gates / f"published {job_id}").touch()
    texts = tuple(document.text for document in documents)
    return FineTuneResult(version=2, base_version=1, live=True, warnings=texts)


if __name__ == "__main__":
    store, jobs_url, gates = Store(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    signals = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    Runner(JobQueue(store, jobs_url)).run(work, stopping=lambda: bool(signals))
    os._exit(0)
