"""Train and use a model from Python. docs/python.md is the guide.

from topicserve_trainer.api import train

model = train(dataframe, "tickets")
model.infer(["I was charged twice"])
"""

import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from topicserve_core.corpus import Document, ReadOptions
from topicserve_core.corpus.objects import Data, read_data
from topicserve_core.corpus.options import NONE
from topicserve_core.engine import Engine, Options
from topicserve_core.errors import InvalidInput, near_matches, quoted
from topicserve_core.inference.runtime import DeviceChoice
from topicserve_core.inference.tagging import tag
from topicserve_core.manifest import Manifest, Topic
from topicserve_core.store.references import Reference, check_name
from topicserve_core.store.store import Store
from topicserve_trainer.config.flags import FLAGS, settings_of_flags
from topicserve_trainer.evaluation.coherence import ReferenceCorpus
from topicserve_trainer.evaluation.evaluate import evaluate_version
from topicserve_trainer.progress import Progress, silent

__all__ = ["Model", "load", "train"]

_log = logging.getLogger("topicserve")
_READING = [field.name for field in fields(ReadOptions)]
_Path = str | PathLike[str]


class Model:
    """One version of a model. `train` and `load` make one."""

    def __init__(
        self, store: Store, manifest: Manifest, device: DeviceChoice, *, numbered: bool = False
    ) -> None:
        self._numbered = numbered
        self.manifest = manifest
        self._store = store
        self._device = device

    def __repr__(self) -> str:
        return f"<Model {self.reference}: {self.manifest.kind}, {len(self.topics)} topics>"

    @property
    def reference(self) -> str:
        """Such as news@3."""
        return self.manifest.reference

    @property
    def topics(self) -> list[Topic]:
        """In the order of their ids."""
        return sorted(self.manifest.topics, key=lambda topic: topic.id)

    @property
    def scores(self) -> dict[str, float]:
        """Measured in training, on held-out documents."""
        return dict(self.manifest.scores)

    @property
    def live(self) -> bool:
        return self._store.aliases(self.manifest.model).live == self.manifest.version

    def promote(self) -> None:
        """Make this version live. Running servers switch to it within seconds.

        If it lacks edits of the live version this raises, unless it was loaded by its number.
        """
        switch = self._store.promote(self.manifest, lossless=not self._numbered)
        if lost := switch.dropped.describe(self.manifest.model):
            _warn([f"{self.reference} is live. {lost}"])

    def infer(
        self,
        data: Data,
        *,
        top_k: int | None = 5,
        min_confidence: float = 0.0,
        explain: bool = False,
        **reading: Any,
    ) -> list[dict[str, Any]]:
        """A row for each document, in order, as `topicserve infer` writes. top_k=None gives all."""
        if (top_k is not None and top_k < 1) or not 0 <= min_confidence <= 1:
            raise InvalidInput("top_k must be 1 or more, and min_confidence from 0 to 1.")
        documents = _read(data, _reading(reading).text_only())
        return list(tag(self._engine, documents, Options(top_k, min_confidence, explain)))

    def evaluate(
        self, data: Data, *, reference: Data = None, min_confidence: float = 0.0, **reading: Any
    ) -> dict[str, Any]:
        """The figures of `topicserve evaluate --json`, on documents that the model has not seen."""
        documents = list(_read(data, _reading(reading)))
        corpus = None
        if reference is not None:
            corpus = ReferenceCorpus(d.text for d in _read(reference, ReadOptions().text_only()))
        report = evaluate_version(
            self._store, self.manifest, self._engine, documents, corpus, min_confidence
        )
        _warn(report["warnings"])
        return report

    @cached_property
    def _engine(self) -> Engine:
        return Engine.open(self._store, self.reference, self._device)


def train(
    data: Data,
    name: str,
    *,
    store: _Path = "models",
    seeds: _Path | Mapping[str, Any] | None = None,
    promote: bool = False,
    device: DeviceChoice = "auto",
    progress: Progress = silent,
    **options: Any,
) -> Model:
    """Train the next version of `name`, and publish it. Only the first goes live by itself.

    `data` is a dataframe, a list of texts or of mappings, or a path.
    `seeds` is a seeds file, or a mapping like {"Sports": ["football", "world cup"]}.
    `options` are the flags of `topicserve train`, as in topics=20 or text_column="body".
    """
    # Imported late, so that `load` works without the train extra.
    from topicserve_trainer.config.seeds import read_seeds, seeds_of
    from topicserve_trainer.train import train as train_version

    check_name(name)
    flags = {key: options.pop(key) for key in FLAGS & options.keys()}
    reading = _reading(options, FLAGS)
    settings = settings_of_flags(seeded=seeds is not None, **flags)
    if settings.ignore_labels:
        reading = replace(reading, label_column=(NONE,))
    seeded = []
    if seeds is not None:
        seeded = seeds_of(seeds) if isinstance(seeds, Mapping) else read_seeds(Path(seeds))
    documents = _read(data, reading)
    models = Store(fspath(store), create=True)
    trained = train_version(
        documents,
        name,
        models,
        settings,
        seeded=seeded,
        promote=promote,
        device=device,
        progress=progress,
    )
    _warn(trained.warnings)
    return Model(models, trained.manifest, "cpu" if device == "cpu" else "auto")


def load(model: str, *, store: _Path = "models", device: DeviceChoice = "auto") -> Model:
    """`model` is news (the live version), news@3 or news@candidate."""
    models = Store(fspath(store))
    return Model(
        models, models.manifest(model), device, numbered=Reference.parse(model).is_numbered
    )


def _reading(options: Mapping[str, Any], others: Iterable[str] = ()) -> ReadOptions:
    for key in options:
        if key not in _READING:
            suggestions = near_matches(key, [*_READING, *others])
            raise InvalidInput(f"There is no option {quoted(key)}.", suggestions=suggestions)
    return ReadOptions(**options)


def _read(data: Data, reading: ReadOptions) -> Iterator[Document]:
    return read_data(data, reading, _log.info)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
