"""A head node and a second node, in a network namespace that has nothing but loopback."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import COMMAND, wait_until

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
ISOLATED = ["unshare", "--map-root-user", "--net"]


def can_isolate():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return tools and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0


class RayCluster:
    """Use it in a `with` block. Each node has one CPU."""

    address = "127.0.0.1:6379"

    def __enter__(self):
        self._processes = []
        # Short, since the paths of Ray's sockets have a limit.
        self._home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        # Without this file, the head asks the clouds' metadata services where it is running,
        # even when usage reporting is off.
        (self._home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._env = os.environ | {
            "HOME": str(self._home),
            "RAY_TMPDIR": str(self._home),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray's way to say that a node's address is loopback, with no search for another.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_memory_monitor_refresh_ms": "0",
        }
        try:
            script = "ip link set lo up && echo && exec sleep 3600"
            holder = subprocess.Popen([*ISOLATED, "sh", "-c", script], stdout=subprocess.PIPE)
            self._processes.append(holder)
            with holder.stdout:
                assert holder.stdout.readline()
            self._inside = ["nsenter", f"-t{holder.pid}", "-U", "-n", "--preserve-credentials"]
            self.nodes = [
                self._start(
                    "head",
                    "--head",
                    "--port=6379",
                    "--include-dashboard=false",
                    "--disable-usage-stats",
                ),
                self._start(
                    "second", f"--address={self.address}", "--dashboard-agent-listen-port=0"
                ),
            ]
        except BaseException:
            self.__exit__()
            raise
        return self

    def _start(self, name, *flags):
        shared = ["--block", "--node-ip-address=127.0.0.1", "--num-cpus=1", "--num-gpus=0"]
        command = [*self._inside, *RAY, "start", *shared, "--object-store-memory=300000000", *flags]
        with (log := self._home / f"{name}.log").open("w") as file:
            env = self._env | {"PYTHONUNBUFFERED": "1"}
            process = subprocess.Popen(command, stdout=file, stderr=file, env=env)
        self._processes.append(process)
        wait_until(lambda: "runtime started" in log.read_text() or process.poll() is not None, 240)
        assert process.poll() is None, log.read_text()
        return psutil.Process(process.pid)

    def topicserve(self, *arguments):
        """Start a command on the cluster."""
        command = [*self._inside, COMMAND, *map(str, arguments), "--ray", self.address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._processes.append(process := subprocess.Popen(command, env=self._env, **pipes))
        return process

    def busy_worker(self, node):
        """A worker of this node that is running a part, if there is one."""
        for process in node.children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith("ray::MapBatches"):
                    return process
        return None

    def kill(self, process):
        """With all that it started."""
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()

    def __exit__(self, *_):
        for process in reversed(self._processes):
            if process.poll() is None:
                self.kill(psutil.Process(process.pid))
            process.wait()
        shutil.rmtree(self._home, ignore_errors=True)
