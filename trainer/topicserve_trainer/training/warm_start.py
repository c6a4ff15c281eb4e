"""Saves a model's weights, and carries them into a model with other terms and topics."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.errors import NotReady
from topicserve_core.inference.scoring import topic_classes
from topicserve_core.io.arrays import Array, read_arrays, write_arrays
from topicserve_core.manifest import NEW_TOPIC, Topic
from topicserve_core.record import Record
from topicserve_trainer.data.analysis import Analysis
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.model import Axes, Axis, TopicModel

_NAMES_FILE = "names.json"


class _Names(Record):
    # What each position of an axis stands for. The manifest has the topics.
    axes: dict[Axis, list[str]]


def save_checkpoint(model: TopicModel, dataset: Dataset, folder: Path) -> None:
    """Of the served model, or of a fold's. `folder` already has the analysed corpus."""
    weights = {name: v.numpy() for name, v in model.state_dict().items() if torch.is_tensor(v)}
    write_arrays(_weights_path(folder, dataset.fold), weights)
    if dataset.fold is None:
        names = _Names.model_construct(axes=_axis_names(dataset))
        (folder / _NAMES_FILE).write_text(names.model_dump_json(), encoding="utf-8")


def _weights_path(folder: Path, fold: int | None) -> Path:
    return folder / ("weights.safetensors" if fold is None else f"fold-{fold}.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    names: _Names
    topics: Sequence[Topic]
    analysis: Analysis
    # The folds that it has a model for.
    folds: set[int]
    # From each new model's fold to the fold that it starts from, where None is the served model.
    # Any other model starts from scratch.
    starts: Mapping[int | None, int | None]

    @classmethod
    def read(cls, folder: Path, topics: Sequence[Topic], analyzer: Analyzer) -> Self:
        """`topics` and `analyzer` are those of the checkpoint's version."""
        names = _Names.model_validate_json((folder / _NAMES_FILE).read_bytes())
        folds = {int(path.stem.removeprefix("fold-")) for path in folder.glob("fold-*")}
        return cls(folder, names, topics, Analysis.read(folder, analyzer), folds, {None: None})

    def load_into(self, model: TopicModel, dataset: Dataset) -> None:
        """Copy every weight that still has a place. New terms and topics keep their own."""
        old: dict[Axis, Sequence[Hashable]] = {**self.names.axes}
        new: dict[Axis, Sequence[Hashable]] = {**_axis_names(dataset)}
        old["topics"], new["topics"] = [t.id for t in self.topics], [t.id for t in dataset.topics]
        staying = {t.id for t in self.topics} & {t.id for t in dataset.topics}
        old["classes"] = _group_names(self.topics, staying)
        new["classes"] = _group_names(dataset.topics, staying)
        places = {axis: _shared_places(old[axis], new[axis]) for axis in new}

        axes = _table_axes(model) | model.axes()
        weights = read_arrays(_weights_path(self.folder, self.starts[dataset.fold]))
        for name, target in model.state_dict().items():
            if (source := weights.get(name)) is None:
                # A model gains these when it gets its first authors, or a label's second topic.
                if "authors" in name or name.startswith("encoder.tables.topics."):
                    continue
                raise NotReady(f"The stored model has no weight {name}. Train it again.")
            if name not in axes:
                if source.size:
                    target.copy_(torch.tensor(source))
                continue
            moves = [
                places[axis] if axis else (np.arange(size),) * 2
                for axis, size in zip(axes[name], source.shape, strict=False)
            ]
            sources, targets = zip(*moves, strict=True)
            target.numpy()[np.ix_(*targets)] = source[np.ix_(*sources)]


def _axis_names(dataset: Dataset) -> dict[Axis, list[str]]:
    dimensions = range(dataset.sentences.encoder.dimensions if dataset.sentences else 0)
    return {
        # The spaces tell the kinds apart: a term has none, a stem one and a 4-gram two.
        "table_rows": [
            *dataset.vocabulary.terms,
            *(f" {name}" for name in dataset.shared_rows),
            *(f"   {n}" for n in dimensions),
        ],
        "topic_words": dataset.topic_word_texts(),
        "authors": dataset.author_ids,
    }


def _group_names(topics: Sequence[Topic], staying: set[int]) -> list[int]:
    """Identify each class by a surviving topic's id, since its label may have been renamed."""
    groups = topic_classes(topics).tolist()
    names = [NEW_TOPIC] * (max(groups) + 1)
    for topic, group in zip(topics, groups, strict=True):
        if topic.id in staying:
            names[group] = max(names[group], topic.id)
    return names


def _shared_places(old: Sequence[Hashable], new: Sequence[Hashable]) -> tuple[Array, Array]:
    """Where the names that both have are in the old, and in the new."""
    place = dict(zip(old, range(len(old)), strict=True))
    place.pop(NEW_TOPIC, None)
    found = np.array([place.get(name, -1) for name in new], int)
    return found[found >= 0], np.flatnonzero(found >= 0)


def _table_axes(model: TopicModel) -> Axes:
    return {
        f"encoder.tables.{table}.{entry}": ("table_rows",)
        for table in model.encoder.tables
        for entry in ("weight", "squared_gradients")
    }
