"""The servers under test, and their settings. Every port is on loopback."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from benchmarks.harness import note, run
from benchmarks.serving import wires
from benchmarks.serving.rivals.dense_model import TOPICS
from benchmarks.serving.servers import Peer
from tests.support import COMMAND, ROOT, free_ports

_RIVALS = "benchmarks.serving.rivals"
_MODEL_PACKAGES = ["spacy>=3.8,<3.9", "onnxruntime"]
_TRITON_CONFIG = f"""
backend: "python"
max_batch_size: 256
input [{{ name: "text", data_type: TYPE_STRING, dims: [1] }}]
output [{{ name: "weights", data_type: TYPE_FP32, dims: [{TOPICS}] }}]
instance_group [{{ count: 1, kind: KIND_CPU }}]
dynamic_batching {{ }}
"""


def topicserve(store: Path, model: str, *flags: object, worker: bool = False) -> Peer:
    def command(port: int) -> list[object]:
        ports = ["--port", port, "--metrics-port", 0]
        options = ["--store", store, "--device", "cpu", *([] if worker else ["--no-worker"])]
        return [COMMAND, "serve", *options, *ports, *flags]

    return Peer("topicserve", command, wires.infer_topics(model), rival=False)


def plain_grpcio(dense_model: Path) -> Peer:
    return Peer(
        "plain grpcio",
        lambda port: [sys.executable, "-m", f"{_RIVALS}.plain_service", port, dense_model],
        wires.infer_topics("dense"),
    )


def empty_handler() -> Peer:
    return Peer(
        "empty handler",
        lambda port: [sys.executable, "-m", f"{_RIVALS}.empty_service", port],
        wires.infer_topics("empty"),
        rival=False,
    )


def triton(dense_model: Path) -> Peer:
    """The wheel's own server runs the model directly, which saves PyTriton's proxy hop."""
    environment = _environment("triton", "nvidia-pytriton==0.7.0")
    packages = next(environment.glob("lib/python*/site-packages"))
    home = packages / "pytriton" / "tritonserver"
    model = dense_model / "triton" / "dense"
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(_TRITON_CONFIG)
    shutil.copy(Path(__file__).parent / "rivals" / "triton_model.py", model / "1" / "model.py")
    stub = home / "backends" / "python" / "triton_python_backend_stub"
    if not stub.exists():  # The wheel has one for each Python, and leaves the choice to PyTriton.
        shutil.copy(
            home / "python_backend_stubs" / sysconfig.get_python_version() / stub.name, stub
        )
    libraries = [packages / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
    return Peer(
        "Triton",
        lambda port: [
            home / "bin" / "tritonserver",
            f"--model-repository={model.parent}",
            f"--backend-directory={home / 'backends'}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            "--allow-http=false",
            "--allow-metrics=false",
            "--exit-timeout-secs=1",
        ],
        wires.open_inference("dense"),
        variables={
            "DENSE_MODEL": str(dense_model),
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            # The backend takes its packages from the first Python on the path.
            "PATH": f"{environment / 'bin'}:{os.environ['PATH']}",
        },
    )


def mlserver(dense_model: Path) -> Peer:
    """Adaptive batching helps a crowd and delays a lone caller, so each load gets what suits it."""
    environment = _environment("mlserver", "mlserver==1.7.*")
    folder = dense_model / "mlserver"
    batching = {"direct": {}, "batched": {"max_batch_size": 32, "max_batch_time": 0.005}}
    for name, settings in batching.items():
        (folder / name).mkdir(parents=True)
        runtime = {"name": name, "implementation": f"{_RIVALS}.mlserver_model.DenseRuntime"}
        (folder / name / "model-settings.json").write_text(json.dumps(runtime | settings))

    def command(port: int) -> list[object]:
        http_port = next(other for other in free_ports(2) if other != port)
        settings = {
            "host": "127.0.0.1",
            "grpc_port": port,
            "http_port": http_port,
            "metrics_endpoint": None,
            "metrics_dir": str(folder / "metrics"),
            "environments_dir": str(folder / "environments"),
            "debug": False,  # No access log.
            "parallel_workers": 0,  # On one core, a worker process only adds a hop.
        }
        (folder / "settings.json").write_text(json.dumps(settings))
        return [environment / "bin" / "mlserver", "start", folder]

    return Peer(
        "MLServer",
        command,
        wires.open_inference("direct"),
        crowd_wire=wires.open_inference("batched"),
        variables={"DENSE_MODEL": str(dense_model), "PYTHONPATH": str(ROOT)},
    )


# Each takes the folder of the dense model.
OTHERS = {
    "triton": triton,
    "mlserver": mlserver,
    "grpcio": plain_grpcio,
    "empty": lambda _: empty_handler(),
}


def _environment(name: str, requirement: str) -> Path:
    """A peer's own virtual environment, made the first time that it is needed."""
    folder = (ROOT / ".tools" / name).resolve()
    requirements = [requirement, *_MODEL_PACKAGES]
    installed = folder / "installed.txt"
    if not installed.exists() or installed.read_text().split() != requirements:
        note(f"Installing {name} in {folder}")
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin" / "pip", "install", "--no-compile", *requirements)
        installed.write_text("\n".join(requirements))
    return folder
