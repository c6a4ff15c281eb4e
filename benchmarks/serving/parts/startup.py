"""How long a user waits before anything happens."""

import sys
from statistics import median

from benchmarks.harness import run, table
from tests.support import COMMAND

_COMMANDS = {
    "`python -c pass`": (sys.executable, "-c", "pass"),
    "`python -c 'import topicserve_client'`": (sys.executable, "-c", "import topicserve_client"),
    "`topicserve --help`": (COMMAND, "--help"),
    "`topicserve serve --help`": (COMMAND, "serve", "--help"),
    "`topicserve train --help`": (COMMAND, "train", "--help"),
}


def report() -> None:
    rows = (
        [name, f"{median(run(*command) for _ in range(5)):.3f}"]
        for name, command in _COMMANDS.items()
    )
    table("Start-up", ["command", "seconds"], rows)
