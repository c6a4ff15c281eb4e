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

from tests.support import COMMAND

ISOLATED = ["unshare", "--map-root-user", "--net"]
START_NODES = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(gcs_server_port=6379, include_dashboard=False)
second = cluster.add_node()
print("raylet", second.all_processes["raylet"][0].process.pid, flush=True)
sys.stdin.read()
"""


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
            loopback_only = [*ISOLATED, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
            command = [*loopback_only, sys.executable, "-c", START_NODES]
            nodes = self._start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            started = next(line for line in nodes.stdout if line.startswith(b"raylet"))
        except BaseException:
            self.__exit__()
            raise
        self._inside = ["nsenter", f"-t{nodes.pid}", "-U", "-n", "--preserve-credentials"]
        self.second_node = psutil.Process(int(started.split()[1]))
        return self

    def _start(self, command, **pipes):
        self._processes.append(process := subprocess.Popen(command, env=self._env, **pipes))
        return process

    def topicserve(self, *arguments):
        """Start a command on the cluster."""
        return self.run(COMMAND, *map(str, arguments), "--ray", self.address)

    def run(self, *command):
        pipe = subprocess.PIPE
        return self._start([*self._inside, *command], stdout=pipe, stderr=pipe)

    def busy_worker(self):
        """A worker of the second node that is running a part, if there is one."""
        for process in self.second_node.children():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith("ray::_run"):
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
            with process:  # It closes the pipes, and waits.
                pass
        shutil.rmtree(self._home, ignore_errors=True)
