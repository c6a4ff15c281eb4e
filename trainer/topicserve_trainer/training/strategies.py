"""Trains one model on one dataset: from scratch, from a parent's weights, or by a patch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from topicserve_core.io.arrays import Ints
from topicserve_core.manifest import NEW_TOPIC
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.fantom.backbones import BACKBONES
from topicserve_trainer.nn.model import TopicModel
from topicserve_trainer.nn.sparse import SparseRows
from topicserve_trainer.progress import Progress
from topicserve_trainer.s2vntm.model import S2vntm
from topicserve_trainer.training.guidance import Guidance, guide
from topicserve_trainer.training.loader import repeated_share
from topicserve_trainer.training.loop import fit
from topicserve_trainer.training.patch import patch
from topicserve_trainer.training.plan import FineTuneTargets, TrainingPlan, Workspace

_MIN_FINAL_STEPS = 10
# The losses at each validation.
History = list[dict[str, float]]


def model_class(settings: TrainSettings) -> type[TopicModel]:
    return S2vntm if settings.kind == "s2vntm" else BACKBONES[settings.backbone]


class Trainer:
    """For datasets of the corpus's first shard, whose rows are given."""

    def __init__(self, plan: TrainingPlan, workspace: Workspace, rows: Ints) -> None:
        self._plan, self._device, self._resume = plan, workspace.device, workspace.resume
        self._targets = plan.targets.within(rows)
        self._settings = plan.settings
        if plan.parent:  # Only the first training reads word vectors, whose file a worker may lack.
            self._settings = plan.settings.model_copy(update={"embeddings": None})

    def is_warm(self, fold: int | None) -> bool:
        return bool(self._plan.parent and fold in self._plan.parent.starts)

    def train(self, dataset: Dataset, progress: Progress) -> tuple[TopicModel, History]:
        torch.manual_seed(self._settings.random_seed)
        if not self.is_warm(dataset.fold):
            return self._train_from_scratch(dataset, progress)
        if self._plan.patch_only:
            model = self._warm_started(dataset).eval()
            patch(
                model.encoder,
                dataset,
                np.intersect1d(dataset.enforced, self._targets.sent).astype(int),
            )
            return model, []
        return self._fine_tune(dataset, progress)

    def train_on_fold(
        self, model: TopicModel, dataset: Dataset, fold: int, steps: float, progress: Progress
    ) -> None:
        """Continue a fold's model, to give that fold as many passes as `steps` gave the rest."""
        unseen = dataset.training[dataset.corpus.folds[dataset.rows[dataset.training]] == fold]
        dataset, guidance = self._guide(dataset, replace(self._targets, distilled=()))
        model.warnings = []
        model.initialize(dataset, warm=True)
        with torch.no_grad():
            model.on_shard(dataset)
        dataset = replace(dataset, repeated=unseen)
        share = len(unseen) / dataset.training_size
        steps = max(round(steps * share / (share + repeated_share(dataset))), _MIN_FINAL_STEPS)
        fit(
            model,
            dataset,
            guidance,
            warm=False,
            device=self._device,
            progress=progress,
            steps=steps,
        )
        patch(model.encoder, dataset, dataset.enforced)

    def _train_from_scratch(
        self, dataset: Dataset, progress: Progress
    ) -> tuple[TopicModel, History]:
        dataset, guidance = self._guide(dataset, replace(self._targets, distilled=()))
        model = model_class(self._settings)(dataset, self._settings)
        model.initialize(dataset, warm=False)
        history = fit(
            model,
            dataset,
            guidance,
            warm=False,
            device=self._device,
            progress=progress,
            shards=lambda number: self._guide(dataset.shard(number), FineTuneTargets())[0],
            resume=self._resume,
        )
        patch(model.encoder, dataset, dataset.enforced)
        return model, history

    def _fine_tune(self, dataset: Dataset, progress: Progress) -> tuple[TopicModel, History]:
        """Its few steps need only the first shard."""
        dataset, guidance = self._guide(dataset, self._targets)
        model = self._warm_started(dataset)
        guidance.distil_from(model.encoder, np.array([t.id == NEW_TOPIC for t in dataset.topics]))
        model.reset_rows(guidance.unlearnt_rows)
        dataset = replace(dataset, repeated=_mistakes(model, dataset, self._targets.unlearnt))
        model.initialize(dataset, warm=True)
        if guidance.members.any():
            model.reinitialize_topics(dataset, guidance.members)
        history = fit(model, dataset, guidance, warm=True, device=self._device, progress=progress)
        patch(model.encoder, dataset, dataset.enforced)
        return model, history

    def _warm_started(self, dataset: Dataset) -> TopicModel:
        assert self._plan.parent
        model = model_class(self._settings)(dataset, self._settings)
        self._plan.parent.load_into(model, dataset)
        return model

    def _guide(self, dataset: Dataset, targets: FineTuneTargets) -> tuple[Dataset, Guidance]:
        by_keywords = self._settings.kind == "fantom"
        return guide(
            dataset, targets, by_keywords=by_keywords, random_seed=self._settings.random_seed
        )


@torch.no_grad()
def _mistakes(model: TopicModel, dataset: Dataset, unlearnt: Sequence[int]) -> Ints:
    """The rows that this model gets wrong. Each finds its own, so no fold's labels leak."""
    rows = np.intersect1d(np.array(unlearnt, int), dataset.training)
    inputs = SparseRows(dataset.features[rows] @ dataset.term_rows, torch.device("cpu"))
    winners = model.encoder.eval()(inputs).argmax(dim=1).numpy()
    is_right = dataset.label_topics(dataset.labels[rows])[np.arange(len(rows)), winners]
    return np.asarray(rows[~is_right])
