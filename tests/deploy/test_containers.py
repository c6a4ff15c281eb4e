"""What differs inside a container: being PID 1, and CPU quotas."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.programs import background, program
from tests.support import COMMAND, wait_until
from topicserve_core.system.cores import usable_cores


@pytest.mark.parametrize(
    "command", [("serve", "--port", 0, "--metrics-port", 0, "--no-worker"), ("worker",)]
)
def test_sigterm_ends_pid_1_while_it_starts(tmp_path, command):
    as_pid_1 = (program("unshare"), "--map-root-user", "--pid", "--kill-child")
    if subprocess.run([*as_pid_1, "true"]).returncode:
        pytest.skip("This user cannot make a PID namespace.")
    with background(*as_pid_1, COMMAND, *command, "--store", tmp_path) as parent:
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
        pid = int(wait_until(children.read_text, pause=0.005))
        # It has begun its long imports.
        wait_until(lambda: "pydantic" in Path(f"/proc/{pid}/maps").read_text(), pause=0.005)
        os.kill(pid, signal.SIGTERM)
        assert parent.wait(30) == 143


@pytest.mark.parametrize(
    "files, limit",
    [
        ({"cpu.max": "150000 100000"}, 1),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ({}, None),
    ],
)
def test_a_cpu_quota_is_read_from_either_cgroup_version(tmp_path, files, limit):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path) == (limit or len(os.sched_getaffinity(0)))
