"""Runs an exported encoder on onnxruntime, on the CPU or on CUDA."""

import functools
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime
import onnxruntime.datasets

from topicserve_core.analysis.vocabulary import Features
from topicserve_core.errors import NotReady
from topicserve_core.io.arrays import Floats, Ints

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]

ENCODER_FILE = "encoder.onnx"
# Its table of terms lies apart, so that onnxruntime maps it and processes share it.
ENCODER_DATA_FILE = "encoder.onnx.data"
# Inputs [documents, terms], padded with weight 0, and output [documents, topics].
TERM_IDS, TERM_WEIGHTS, TOPIC_LOGITS = "term_ids", "term_weights", "topic_logits"

_log = logging.getLogger(__name__)
_CUDA = "CUDAExecutionProvider"
# Padded terms in one run: on the CPU, few enough for their rows to stay in cache.
_TILE_CELLS = {"cpu": 4_096, "cuda": 262_144}


def choose_device(choice: DeviceChoice) -> tuple[Device, str]:
    """The device to run on and, where `auto` meant the CPU, why CUDA was not used."""
    if choice == "cpu":
        return "cpu", ""
    problem = onnxruntime_cuda_problem()
    expects_cuda = _CUDA in onnxruntime.get_available_providers()
    return resolve_device(choice, problem, expects_cuda=expects_cuda), problem


def resolve_device(choice: DeviceChoice, problem: str, *, expects_cuda: bool) -> Device:
    """CUDA, unless it has a problem. Then `cuda` fails, and `auto` warns if CUDA was expected."""
    if not problem:
        return "cuda"
    if choice == "cuda":
        raise NotReady(f"--device cuda cannot be used: {problem}")
    if expects_cuda:
        _log.warning("Using the CPU, since %s", problem)
    return "cpu"


@functools.cache
def onnxruntime_cuda_problem() -> str:
    """Empty if a model runs on CUDA."""
    if _CUDA not in onnxruntime.get_available_providers():
        return (
            "this onnxruntime has no CUDA support. To get it, uninstall onnxruntime and install "
            "topicserve's gpu extra."
        )
    try:
        with redirect_stdout(sys.stderr):  # It prints the libraries that it cannot load.
            onnxruntime.preload_dlls()
        session = open_session(Path(onnxruntime.datasets.get_example("sigmoid.onnx")), "cuda")
        # A session opens even on a GPU that this build has no kernels for.
        session.run(None, {"x": np.zeros(session.get_inputs()[0].shape, np.float32)})
    except Exception as error:  # onnxruntime's errors share no base class.
        return f"CUDA did not start: {error}"
    return ""


def open_session(model: Path, device: Device) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Tiles are too small to share between threads; a server scales by processes.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every input shape.
    if device == "cpu":
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # TF32 would make the answers differ from the CPU's.
    providers = [(_CUDA, {"use_tf32": 0})]
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    if _CUDA not in session.get_providers():
        raise NotReady("onnxruntime could not load its CUDA provider. It needs CUDA 13.")
    return session


class OnnxEncoder:
    """Safe to share between threads."""

    def __init__(self, folder: Path, device: Device) -> None:
        self._session = open_session(folder / ENCODER_FILE, device)
        self._topic_count: int = self._session.get_outputs()[0].shape[1]
        self._tile_cells = _TILE_CELLS[device]

    def topic_logits(self, features: Features) -> Floats:
        """[documents, topics]. Documents of like length run together, so little is padding."""
        if not len(features.values):  # There must be a term to pad with.
            features = features._replace(values=np.zeros(1), term_ids=np.zeros(1, np.int64))
        if len(features.offsets) == 2:  # A lone document needs no padding.
            return self._run(features.term_ids[None].astype(np.int64), features.values[None])
        lengths = features.offsets[1:] - features.offsets[:-1]
        logits = np.empty((len(lengths), self._topic_count), np.float32)
        longest_first = lengths.argsort()[::-1]
        start = 0
        while start < len(lengths):
            width = max(int(lengths[longest_first[start]]), 1)
            rows = longest_first[start : start + max(self._tile_cells // width, 1)]
            logits[rows] = self._run(*_padded(features, rows, lengths[rows], width))
            start += len(rows)
        return logits

    def _run(self, term_ids: Ints, weights: Floats) -> Floats:
        inputs = {TERM_IDS: term_ids, TERM_WEIGHTS: weights.astype(np.float32, copy=False)}
        logits: Floats = self._session.run([TOPIC_LOGITS], inputs)[0]
        return logits


def _padded(features: Features, rows: Ints, lengths: Ints, width: int) -> tuple[Ints, Floats]:
    columns = np.arange(width)
    # Padding is whichever terms come next, with no weight.
    source = features.offsets[rows, None] + columns
    term_ids = features.term_ids.take(source, mode="clip").astype(np.int64, copy=False)
    return term_ids, features.values.take(source, mode="clip") * (columns < lengths[:, None])
