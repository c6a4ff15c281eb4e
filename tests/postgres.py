"""A real PostgreSQL server on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self._user = pwd.getpwnam("nobody") if os.getuid() == 0 else None  # It refuses root.
        if self._user:
            os.chown(folder, self._user.pw_uid, self._user.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._run("initdb", "--auth=trust", "--username=jobs", "--encoding=UTF8", "--no-sync")

    def new_url(self):
        """Of a database that does not exist yet."""
        return f"postgresql://jobs:s3cret@127.0.0.1:{self._port}/d{uuid.uuid4().hex}"

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -F"
        self._run("pg_ctl", "start", "--log", f"{self._folder}/log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast")

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, *arguments, "-D", f"{self._folder}/data"],
            user=self._user and self._user.pw_uid,
            group=self._user and self._user.pw_gid,
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )


@contextmanager
def running_postgres():
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := debians[-1] if debians else shutil.which("initdb")):
        pytest.skip("PostgreSQL's server is not installed (Debian's package: postgresql).")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(initdb).parent, folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
