"""Real corpora, commands and servers for tests and benchmarks to use."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from topicserve_core.manifest import NEW_TOPIC
from topicserve_core.store.store import Draft

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "examples" / "newsroom.jsonl"
SAMPLE_SEEDS = ROOT / "examples" / "newsroom.seeds.yaml"
DATA = Path(os.environ.get("TOPICSERVE_DATA", ROOT.parent / "shared" / "data"))
COMMAND = str(Path(sys.executable).with_name("topicserve"))


def topicserve(*arguments, **options):
    """Run the installed command to its end."""
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280, **options)


def write_corpus(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def republish(store, source, name, into=None, release=True):
    """Publish a version again, as the next version of `name`: the quick way to get another.

    `into` is the store to publish in, if it is not the same.
    """
    manifest = store.manifest(source)
    is_elsewhere = into or name != manifest.model
    retrain = {"job_id": None, "changes": "", "assessment": None}
    parent = None if is_elsewhere else manifest.version
    info = manifest.info().model_copy(update={**retrain, "parent_version": parent})
    if is_elsewhere:
        topics = tuple(topic.model_copy(update={"id": NEW_TOPIC}) for topic in info.topics)
        info = info.model_copy(update={"topics": topics})
    bundle, checkpoint = store.bundle(manifest), store.checkpoint(manifest)
    draft = Draft(info, bundle.path, checkpoint.path, store.documents(manifest))
    published = (into or store).publish(name, draft)
    if release:
        (into or store).release(published, promote=False)
    return published


def free_ports(count):
    """Distinct loopback ports, for a program that cannot choose its own."""
    with ExitStack() as held:
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [held.enter_context(listener).getsockname()[1] for listener in listeners]


def wait_until(condition, seconds=60, pause=0.05):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return found


class Server:
    """`topicserve serve` on free loopback ports. Use it in a `with` block.

    `worker` is the priority of its worker: "normal" in tests, which must not starve on a busy
    machine, or "idle". By default it has none, which saves importing torch. `url` is given to
    --store in place of the folder.
    """

    def __init__(self, store, *flags, port=0, prefix=(), env=None, worker=None, url=None):
        flags = [*flags, *(["--worker-priority", worker] if worker else ["--no-worker"])]
        self.store = Path(store)
        self._log = self.store.parent / f"server-{time.monotonic_ns()}.log"
        ports = ["--port", str(port), "--metrics-port", "0"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, COMMAND, "serve", "--store", url or str(store), *ports, *flags],
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
            )
        try:
            self.address, self.metrics_url = wait_until(self._started, 120).groups()
        except BaseException:
            self.process.kill()
            raise

    def _started(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"Serving on (\S+), with metrics at (\S+/metrics)", self.log())

    def log(self):
        return self._log.read_text()

    def metrics(self):
        with urllib.request.urlopen(self.metrics_url, timeout=10) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.metrics())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
