"""Other people's programs that tests run. A test whose program is missing is skipped."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import ROOT


def program(name):
    path = f"{ROOT / '.tools/programs/bin'}:{os.environ['PATH']}"
    if not (found := shutil.which(name, path=path)):
        pytest.skip(f"{name} is not installed. Run .ci/install.")
    return found


def output_of(*command, **options):
    """What a command prints. It must succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3_000:] + result.stderr[-3_000:]
    return result.stdout


@contextmanager
def background(*command, **options):
    """A process that is killed when the block ends. pytest shows its output if the test fails."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()
