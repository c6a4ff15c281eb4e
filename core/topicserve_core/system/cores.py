"""How much of the machine this process may use."""

import os
from contextlib import suppress
from pathlib import Path

# The files that give a CPU quota and its period, in cgroup v2 and in v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that it may run on, or its container's CPU limit if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No such cgroup, or the quota is "max".
            quota, period = (int(n) for name in names for n in (cgroup / name).read_text().split())
            if quota > 0:  # v1 has -1 for none.
                return max(min(cores or 1, quota // period), 1)
    return cores or 1
