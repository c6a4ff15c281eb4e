"""SCHOLAR (Card et al., 2018), as in FANToM's appendix A: a classifier on the topic weights.

The original also feeds the labels to the encoder. A served model has none to feed it.
"""

from torch import Tensor, nn

from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.fantom.dvae import Dvae
from topicserve_trainer.fantom.losses import alignment_loss
from topicserve_trainer.nn.model import Axes
from topicserve_trainer.nn.sparse import Batch


class Scholar(Dvae):
    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        # [topics, classes]. Each topic initially predicts its own label.
        self.classifier = nn.Parameter(self.membership.clone())

    def backbone_losses(self, batch: Batch, topic_logits: Tensor) -> dict[str, Tensor]:
        label_logits = topic_logits.softmax(dim=1) @ self.classifier[:, : batch.labels.shape[1]]
        return {"classifier": alignment_loss(label_logits, batch.labels, margin=0)}

    def axes(self) -> Axes:
        return super().axes() | {"classifier": ("topics", "classes")}
