"""Says how to install a missing extra. It imports nothing that an extra brings."""

import json
import shlex
import sys
from importlib.metadata import distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

TRAIN_MODULES = {"torch", "onnx", "sklearn", "yaml"}
# All else comes with `cpu` or `gpu`.
_EXTRA_OF_MODULE = dict.fromkeys(TRAIN_MODULES, "train") | {"transformers": "label", "ray": "ray"}
_EXTRA_OF_COMMAND = {"train": "train", "worker": "train", "report": "train", "label": "label"}


def advice_on_missing(module: str, command: str) -> str:
    module = module.partition(".")[0]
    # The two builds of onnxruntime overwrite each other.
    on_gpu = any(distributions(name="onnxruntime-gpu"))
    wanted = [
        "gpu" if on_gpu else "cpu",
        _EXTRA_OF_COMMAND.get(command),
        _EXTRA_OF_MODULE.get(module),
    ]
    if command == "label":
        wanted = wanted[:2]  # It includes `train`.
    extras = f"[{','.join(dict.fromkeys(filter(None, wanted)))}]"
    source = _requirement(extras)
    install = shlex.join([sys.executable, "-m", "pip", "install", *(source or [f".{extras}"])])
    where = "Run" if source else "In a clone of topicserve, run"
    advice = f"This command needs {module}, which is not installed. {where}\n    {install}"
    if not on_gpu and not any(distributions(name="onnxruntime")):
        advice += "\nwith gpu in place of cpu to run models on CUDA."
    return advice


def _requirement(extras: str) -> list[str]:
    """pip's arguments for the place that topicserve came from (PEP 610), if it is still there."""
    origin = json.loads(distribution("topicserve").read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return []
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # Old pip needs a host.
        return [f"topicserve{extras} @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    if not url.startswith("file:"):
        return [f"topicserve{extras} @ {url}"]
    path = Path(unquote(urlsplit(url).path))
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return [*editable, f"{path}{extras}"] if path.exists() else []
