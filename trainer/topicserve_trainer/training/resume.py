"""Saves a training's progress, so that the same command can resume it after an interruption."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch

from topicserve_core.errors import InvalidInput, NotReady
from topicserve_core.io.lock import lock_folder
from topicserve_core.manifest import Topic
from topicserve_core.store.disk import make_folder
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.progress import Progress
from topicserve_trainer.training.scratch import scratch_folder, translate_disk_full

_RUN_FILE, _ANALYSED_FILE, _VECTORS_FILE = "run", "analysed", "sentences.pt"
# Saves are at least this far apart, and take at most this share of the time.
_SECONDS_BETWEEN_SAVES = 5.0
_SHARE_SAVING = 0.02


class Resume:
    """The folder that holds one training's progress. Each file is written atomically."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    @property
    def is_analysed(self) -> bool:
        return (self.folder / _ANALYSED_FILE).exists()

    def mark_analysed(self) -> None:
        # Sync first, or a power cut could leave the marker without the files. Short runs skip it.
        if self.is_due:
            for path in self.folder.glob("*/*"):
                _sync(path)
        (self.folder / _ANALYSED_FILE).touch()
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, state: Any, name: str) -> None:
        """`state` is made of tensors and plain values."""
        start = time.monotonic()
        with (partial := self.folder / "partial").open("wb") as file:
            torch.save(state, file)
        _sync(partial)
        partial.replace(self.folder / name)
        end = time.monotonic()
        self._next_save = end + max(_SECONDS_BETWEEN_SAVES, (end - start) / _SHARE_SAVING)

    def keeping_vectors(self, cache: SentenceCache, progress: Progress) -> Progress:
        """Load saved sentence vectors. Returns a callback for `embed` that saves new ones."""
        if saved := self.load(_VECTORS_FILE):
            cache.known.update(zip(map(bytes.fromhex, saved[0]), saved[1].numpy(), strict=True))

        def save_and_report(stage: str, done: float) -> None:
            if self.is_due or done == 1:
                vectors = torch.as_tensor(np.array(list(cache.known.values())))
                self.save(([key.hex() for key in cache.known], vectors), _VECTORS_FILE)
            progress(stage, done)

        return save_and_report

    def load(self, name: str) -> Any:
        """None if nothing was saved, or it is damaged. Loading runs no code."""
        with suppress(OSError, EOFError, RuntimeError, UnpicklingError):
            return torch.load(self.folder / name, "cpu", weights_only=True)
        return None


def snapshot(stateful: Sequence[Any], device: torch.device) -> Any:
    """The state_dicts of a model, its optimizers and schedulers, and torch's random state."""
    return {
        "state_dicts": [part.state_dict() for part in stateful],
        "rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state() if device.type == "cuda" else None,
    }


def restore(saved: Any, stateful: Sequence[Any], device: torch.device) -> None:
    for part, state_dict in zip(stateful, saved["state_dicts"], strict=True):
        part.load_state_dict(state_dict)
    torch.set_rng_state(saved["rng"])
    if device.type == "cuda":
        torch.cuda.set_rng_state(saved["cuda_rng"])


def identify_run(
    documents: Iterable[StoredDocument],
    topics: Sequence[Topic],
    settings: TrainSettings,
    device: torch.device,
) -> str:
    """A hash of anything that would change the model."""
    libraries = [version(name) for name in ("topicserve", "torch", "spacy")]
    digest = hashlib.sha256(f"{libraries}{settings!r}{topics!r}{device.type}".encode())
    for path in filter(None, (settings.embeddings, settings.sentence_encoder)):
        with suppress(OSError):
            digest.update(str(Path(path).stat().st_mtime_ns).encode())
    for d in documents:
        digest.update(repr((d.labels, d.authors, d.held_out, d.correction)).encode())
        digest.update(d.text.encode() + b"\xff")
    return digest.hexdigest()


@contextmanager
def resumable(store: Store, name: str, run: str) -> Iterator[Resume]:
    """The model's resume folder, emptied first if another run left it.

    It is deleted when the training succeeds, or fails in a way that would only recur. A second
    training of the same name at the same time gets a temporary folder.
    """
    folder, lock = store.objects.unfinished / name, None
    with suppress(OSError):
        make_folder(folder)
        lock = lock_folder(folder)
    with ExitStack() as stack:
        if lock is None:
            yield Resume(stack.enter_context(scratch_folder()))
            return
        stack.callback(os.close, lock)
        with translate_disk_full(folder):
            marker = folder / _RUN_FILE
            if not marker.exists() or marker.read_bytes() != run.encode():
                # The markers go first, in case this is interrupted too.
                for path in (marker, folder / _ANALYSED_FILE, *folder.iterdir()):
                    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
                marker.write_text(run)
            resume = Resume(folder)
            try:
                yield resume
            except BaseException as error:
                if isinstance(error, InvalidInput | NotReady) or not resume.is_analysed:
                    _remove(folder)
                raise
            _remove(folder)


def _remove(folder: Path) -> None:
    (folder / _RUN_FILE).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # It still holds another model's folder.
        folder.parent.rmdir()


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
