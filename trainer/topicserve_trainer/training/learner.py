"""Trains one model on one dataset: afresh, from a parent's weights, or by a patch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from topicserve_core.io.arrays import Ints
from topicserve_core.manifest import NEW_TOPIC
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.model import TopicModel
from topicserve_trainer.nn.sparse import SparseRows
from topicserve_trainer.progress import Progress
from topicserve_trainer.training.guidance import FineTuneTargets, Guidance, guide
from topicserve_trainer.training.loader import repeated_share
from topicserve_trainer.training.loop import fit
from topicserve_trainer.training.patch import patch
from topicserve_trainer.training.resume import Resume
from topicserve_trainer.training.warm_start import Checkpoint

_MIN_STEPS = 10
History = list[dict[str, float]]


@dataclass(frozen=True)
class Learner:
    model_class: type[TopicModel]
    settings: TrainSettings
    parent: Checkpoint | None
    targets: FineTuneTargets
    device: torch.device
    resume: Resume | None

    def is_warm(self, fold: int | None) -> bool:
        return bool(self.parent and fold in self.parent.weights and not self.targets.reinitialize)

    def train(self, dataset: Dataset, progress: Progress) -> tuple[TopicModel, History]:
        torch.manual_seed(self.settings.random_seed)
        warm = self.is_warm(dataset.fold)
        if self.parent and warm and self.targets.is_small:
            model = self.model_class(dataset, self.settings).eval()
            self.parent.load_into(model, dataset)
            patch(
                model.encoder,
                dataset,
                np.intersect1d(dataset.pinned, np.array(self.targets.fresh, int)),
            )
            return model, []

        dataset, guidance, warnings = self._guide(
            dataset, self.targets if warm else replace(self.targets, distilled=())
        )
        model = self.model_class(dataset, self.settings)
        model.warnings += warnings
        if self.parent and warm:
            self.parent.load_into(model, dataset)
            guidance.remember(model.encoder, np.array([t.id == NEW_TOPIC for t in dataset.topics]))
            model.reset_rows(guidance.lifted_rows)
            dataset = replace(dataset, repeated=_mistakes(model, dataset, self.targets.taught))
        model.initialize(dataset, warm=warm)
        if warm and guidance.members.any():
            model.reinitialize_topics(dataset, guidance.members)
        history = fit(
            model,
            dataset,
            guidance,
            warm=warm,
            device=self.device,
            progress=progress,
            # A fine-tune's few steps need only one sample of the corpus.
            shards=None
            if warm
            else lambda number: self._guide(dataset.shard(number), FineTuneTargets())[0],
            resume=self.resume,
        )
        patch(model.encoder, dataset, dataset.pinned)
        return model, history

    def train_on_fold(
        self, model: TopicModel, dataset: Dataset, fold: int, steps: float, progress: Progress
    ) -> None:
        """Go on until the fold has had as many passes as `steps` gave the rest."""
        lacking = dataset.training[dataset.whole.folds[dataset.rows[dataset.training]] == fold]
        dataset, guidance, warnings = self._guide(dataset, replace(self.targets, distilled=()))
        model.warnings = warnings
        model.initialize(dataset, warm=True)
        with torch.no_grad():
            model.on_shard(dataset)
        dataset = replace(dataset, repeated=lacking)
        share = len(lacking) / dataset.training_size
        steps = max(round(steps * share / (share + repeated_share(dataset))), _MIN_STEPS)
        fit(
            model, dataset, guidance, warm=False, device=self.device, progress=progress, steps=steps
        )
        patch(model.encoder, dataset, dataset.pinned)

    def _guide(
        self, dataset: Dataset, targets: FineTuneTargets
    ) -> tuple[Dataset, Guidance, list[str]]:
        by_keywords = self.settings.kind == "fantom"
        return guide(
            dataset, targets, by_keywords=by_keywords, random_seed=self.settings.random_seed
        )


@torch.no_grad()
def _mistakes(model: TopicModel, dataset: Dataset, taught: Sequence[int]) -> Ints:
    """Each model repeats its own. The served one's depend on the labels that score a fold's."""
    rows = np.intersect1d(np.array(taught, int), dataset.training)
    inputs = SparseRows(dataset.features[rows] @ dataset.term_rows, torch.device("cpu"))
    winners = model.encoder.eval()(inputs).argmax(dim=1).numpy()
    is_right = dataset.label_topics(dataset.labels[rows])[np.arange(len(rows)), winners]
    return np.asarray(rows[~is_right])
