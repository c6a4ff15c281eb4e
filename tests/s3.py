"""A real S3-compatible server, SeaweedFS, with every listener on loopback."""

import json
import signal
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import obstore.exceptions
import obstore.store

from tests.programs import program
from tests.support import free_ports, wait_until

_KEY, _SECRET = "dummy", "dummy-secret"


def s3_variables(endpoint):
    """With an explicit endpoint and credentials, a client looks for neither anywhere else."""
    return {
        "AWS_ENDPOINT": endpoint,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
    }


class Seaweed:
    """`variables` lead a client to it. Use it in a `with` block."""

    def __init__(self, folder):
        weed = program("weed")
        credentials = [{"accessKey": _KEY, "secretKey": _SECRET}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer", "s3")
        flags = [f"{part}.{kind}" for part in parts for kind in ("port", "port.grpc")]
        ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.variables = s3_variables(f"http://127.0.0.1:{ports['s3.port']}")
        command = [
            *(weed, "server", "-s3", "-s3.config=s3.json", "-dir=."),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
            *("-s3.port.iceberg=0", "-master.telemetry=false"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=1MiB"),
        ]
        self._sockets = [f"/tmp/seaweedfs-{p}-grpc-{ports[f'{p}.port.grpc']}.sock" for p in parts]
        self._log = folder / "weed.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_until(self._takes_writes, 120)
        except BaseException:
            self.__exit__()
            raise

    def _takes_writes(self):
        assert self.process.poll() is None, self._log.read_text()
        client = obstore.store.S3Store(
            "models",
            endpoint=self.variables["AWS_ENDPOINT"],
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        try:
            return client.put("ready", b"An administrator's first write makes the bucket.")
        except (obstore.exceptions.BaseError, OSError):
            return False

    def new_url(self):
        """An empty store."""
        return f"s3://models/{uuid.uuid4().hex}"

    @contextmanager
    def frozen(self):
        """It takes connections and never answers, which is how a store fails most slowly."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for path in self._sockets:  # No flag moves these.
            Path(path).unlink(missing_ok=True)
