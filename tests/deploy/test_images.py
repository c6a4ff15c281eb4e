"""Builds each target of the Dockerfile with buildah, and runs it in a chroot."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from tests.programs import background, output_of, program
from tests.support import ROOT, SAMPLE, free_ports, wait_until
from topicserve_client import TopicClient

BASE = os.environ.get("TOPICSERVE_TEST_BASE")
USER = 10_001
NO_TORCH = "import importlib.util as u, os; print(os.getuid(), u.find_spec('torch'))"
CUDA_BUILDS = (
    "import onnxruntime, torch; print(bool(torch.version.cuda), onnxruntime.get_device() == 'GPU')"
)

pytestmark = [
    pytest.mark.images,
    pytest.mark.timeout(3_000),
    pytest.mark.skipif(not BASE, reason="Run make test-images, which names the base image."),
]


class Container:
    """It shares this machine's network, so a server is told to listen on loopback alone."""

    def __init__(self, target, store, stack):
        self._buildah = buildah = program("buildah")
        image = f"localhost/topicserve-test:{target}"
        flags = ("--isolation=chroot", "--format=docker", f"--build-arg=BASE={BASE}")
        output_of(buildah, "build", *flags, f"--target={target}", f"--tag={image}", ROOT)
        stack.callback(output_of, buildah, "rmi", image)
        self._name = output_of(buildah, "from", "--pull-never", image).strip()
        stack.callback(output_of, buildah, "rm", self._name)
        self._config = json.loads(output_of(buildah, "inspect", image))["Docker"]["config"]
        self._store = store
        port, metrics_port = free_ports(2)
        self.address = f"127.0.0.1:{port}"
        self.settings = {"PORT": port, "METRICS_PORT": metrics_port}

    def command(self, *words):
        variables = (f"--env=TOPICSERVE_{name}={value}" for name, value in self.settings.items())
        flags = ("--isolation=chroot", f"--volume={self._store}:/models", *variables)
        return [self._buildah, "run", *flags, self._name, "--", *words]

    def topicserve(self, *arguments):
        return self.command(*self._config["Entrypoint"], *(arguments or self._config["Cmd"]))

    def refusal(self):
        result = subprocess.run(self.topicserve(), capture_output=True, text=True, timeout=200)
        assert result.returncode == 1
        return result.stderr

    def healthy(self):
        check = self.command(*self._config["Healthcheck"]["Test"][1:])
        return subprocess.run(check, capture_output=True).returncode == 0

    @contextmanager
    def started(self):
        """Until its health check passes. SIGTERM must then end it cleanly."""
        assert not self.healthy()
        with background(*self.topicserve()) as process, ExitStack() as stack:
            stack.callback(_kill_children, buildah := psutil.Process(process.pid))
            wait_until(lambda: process.poll() is not None or self.healthy(), 300, pause=5)
            assert process.poll() is None
            yield
            next(p for p in buildah.children(True) if p.name() == "topicserve").terminate()
            assert process.wait(60) == 0


def _kill_children(parent):
    with suppress(psutil.NoSuchProcess):
        for child in reversed(parent.children(recursive=True)):
            child.kill()


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    store = tmp_path_factory.mktemp("models")
    (store / SAMPLE.name).write_bytes(SAMPLE.read_bytes())
    os.chown(store, USER, USER)
    with ExitStack() as stack:
        yield lambda target: Container(target, store, stack)


@pytest.fixture(scope="module")
def worker(build):
    container = build("worker")
    output_of(*container.topicserve("train", f"/models/{SAMPLE.name}", "--name", "news"))
    return container


def test_a_workers_torch_and_onnxruntime_are_built_for_the_same_device(worker):
    assert output_of(*worker.command("python", "-c", CUDA_BUILDS)) in (
        "True True\n",
        "False False\n",
    )


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_a_server_answers_and_a_worker_fine_tunes(build, worker, target):
    server = build(target)
    assert output_of(*server.command("python", "-c", NO_TORCH)) == f"{USER} None\n"
    assert "--host 0.0.0.0 would let anyone" in server.refusal()
    server.settings |= {"HOST": "127.0.0.1", "ADMIN_TOKENS": "dummy"}
    if target == "gpu":  # A chroot is given no GPU.
        assert "--device cuda cannot be used" in server.refusal()
        server.settings["DEVICE"] = "auto"

    with server.started(), TopicClient(server.address, token="dummy") as client:
        assert client.infer_topics("news", ["hockey"])[0].label == "Sports"
        assert client.similar_authors("news", text="flu")
        if target == "cpu":
            with worker.started():
                job = client.fine_tune("news", add_keywords={"Sports": ["goalkeeper"]})
                assert job.wait(timeout=200).version == 2
