"""Runs each guide in docs/guides as its reader would, from the top, in an empty folder.

- `sh` and `python` blocks run, and the Python blocks share their variables.
- A block with `title="name"` after its language is saved as that file. No other block is run.
- `topicserve serve` starts a real server on a free port, which `localhost:50051` then means.
- `<!-- assert ... -->` checks the Python variables, and `output`, which the last block printed.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, chdir, redirect_stdout
from pathlib import Path

import pytest

from tests.support import COMMAND, ROOT, Server

GUIDES = [*sorted((ROOT / "docs" / "guides").glob("*.md")), ROOT / "docs" / "python.md"]
ADDRESS = "localhost:50051"
STEP = re.compile(
    r'^```(?P<language>\w*)(?: title="(?P<file>.+?)")?\n(?P<code>(?s:.*?))^```$'
    r"|^<!-- (?P<check>assert (?s:.*?)) -->$",
    re.MULTILINE,
)


class Reader:
    def __init__(self, servers):
        self.servers = servers
        self.address = None
        self.variables = {"__name__": "__main__"}

    def sh(self, code):
        before, *serving = re.split(r"(?m)^topicserve serve\b(.*)\n", code.replace("\\\n", ""))
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", self.mapped(before)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"},
        )
        assert done.returncode == 0, f"{before}\n{done.stdout}"
        if not serving:
            return done.stdout
        flags, after = serving
        self.serve(flags)
        return done.stdout + self.sh(after)

    def serve(self, flags):
        store = re.search(r"--store (\S+)", flags)
        worker = None if "--no-worker" in flags else "normal"
        flags = re.sub(r"--(store|port|metrics-port) \S+|--no-worker|&", "", flags)
        path = Path(store[1] if store else "models").resolve()
        self.servers.close()
        server = Server(path, *shlex.split(flags, comments=True), worker=worker)
        self.address = self.servers.enter_context(server).address

    def python(self, code):
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(self.mapped(code), "the guide", "exec"), self.variables)
        return printed.getvalue()

    def mapped(self, code):
        assert self.address or ADDRESS not in code, "The guide has started no server."
        return code.replace(ADDRESS, self.address or "")


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_the_guide_works_as_written(guide, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    steps = list(STEP.finditer(guide.read_text()))
    assert any(step["check"] for step in steps), "The guide asserts nothing."
    with chdir(tmp_path), ExitStack() as servers:
        reader = Reader(servers)
        output = ""
        for step in steps:
            if step["check"]:
                holds = eval(
                    step["check"].removeprefix("assert"), reader.variables | {"output": output}
                )
                assert holds, f"{step['check']}\n{output}"
            elif step["file"]:
                Path(step["file"]).write_text(step["code"])
            elif step["language"] in ("sh", "python"):
                output = getattr(reader, step["language"])(step["code"])
                print(step["code"], output, sep="\n")
