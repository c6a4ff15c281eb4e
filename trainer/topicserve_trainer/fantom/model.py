"""What FANToM adds to every backbone: the aligned prior, the author decoder and the label loss."""

from abc import abstractmethod
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from topicserve_core.io.arrays import Mask
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.fantom.init import PseudoLabeller, topic_log_probs
from topicserve_trainer.fantom.losses import (
    alignment_loss,
    dirichlet_kl,
    one_vs_rest_loss,
    sample_topic_weights,
)
from topicserve_trainer.fantom.presets import PRESETS
from topicserve_trainer.fantom.self_training import SelfTraining
from topicserve_trainer.nn.model import Axes, Schedule, TopicModel, axes_of, class_membership
from topicserve_trainer.nn.sparse import Batch

_HINGE_MARGIN = 8.0


class Fantom(TopicModel):
    """A backbone says how topics score words and authors, and may add losses of its own."""

    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        self.preset = PRESETS[settings.preset]
        self.one_vs_rest = dataset.multi_label and self.preset.one_vs_rest
        self.membership = nn.Buffer(class_membership(dataset.topics), persistent=False)
        self.encoder = self.preset.encoder(dataset.term_rows.shape[1], self.membership)
        self.words = self.preset.decoder(len(dataset.topic_words))
        self.authors = self.preset.decoder(len(dataset.author_ids)) if dataset.author_ids else None
        self.self_training: SelfTraining | None = None

    @abstractmethod
    def word_logits(self) -> Tensor:
        """[topics, topic words]"""

    @abstractmethod
    def author_logits(self) -> Tensor:
        """[topics, authors]"""

    @abstractmethod
    def init_topics(self, word_log_probs: Tensor, author_log_probs: Tensor) -> None:
        """Set the logits to come as close to these as the backbone can."""

    def backbone_losses(self, batch: Batch, topic_logits: Tensor) -> dict[str, Tensor]:
        return {}

    @classmethod
    def term_settings(cls, settings: TrainSettings) -> TermSettings:
        return PRESETS[settings.preset].terms

    @torch.no_grad()
    def initialize(self, dataset: Dataset, *, warm: bool) -> None:
        labels = dataset.labels[dataset.training]
        if labels.sum(axis=1).all() and labels.shape[1] < self.membership.shape[1]:
            self.warnings.append(
                "Every document has a label, so the topics with no label had nothing to learn from."
            )
        if self.preset.init_from_data and not warm:
            labeller = PseudoLabeller()
            shares = labeller.fit_predict(dataset, self.settings.random_seed)
            self.init_topics(*topic_log_probs(dataset, shares))
            self.self_training = SelfTraining(dataset, labeller, shares, self.membership)

    def on_shard(self, shard: Dataset) -> None:
        if self.self_training:
            self.self_training.on_shard(shard)

    @torch.no_grad()
    def reinitialize_topics(self, dataset: Dataset, members: Mask) -> None:
        if not self.preset.init_from_data:
            return
        chosen = torch.as_tensor(members.any(axis=0))
        words, authors = topic_log_probs(dataset, members[dataset.training].astype(np.float32))
        state, axes = self.state_dict(), self.axes()
        # init_topics may overwrite every weight, and only the chosen topics' rows should change.
        kept = deepcopy(state)
        self.init_topics(torch.where(chosen[:, None], words, self.word_log_probs()), authors)
        for name, value in kept.items():
            if axes.get(name, (None,))[0] == "topics":
                value[chosen] = state[name][chosen]
        self.load_state_dict(kept)

    def schedule(self, dataset: Dataset, *, warm: bool) -> Schedule:
        return self.preset.schedule(dataset, warm=warm, has_epochs=bool(self.settings.epochs))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        preset, logits = self.preset, self.encoder(batch.inputs)
        # [documents, classes]: no document has the class of an unlabelled topic.
        padding = self.membership.shape[1] - batch.labels.shape[1]
        labels = nn.functional.pad(batch.labels, (0, padding))
        # [documents, topics]: the topics of a document's labels, or all if it has none.
        allowed = (labels.float() @ self.membership.T > 0) | ~labels.any(dim=1, keepdim=True)
        concentration, counts, scale = preset.elbo_inputs(logits, allowed, batch.counts)
        weights = sample_topic_weights(concentration, allowed, sample=self.training)
        class_log_probs = self._class_log_probs(logits)
        if self.one_vs_rest:
            class_logits = class_log_probs + logits.logsumexp(dim=1, keepdim=True)
            alignment = one_vs_rest_loss(class_logits, labels, _HINGE_MARGIN)
        else:
            alignment = alignment_loss(class_log_probs, labels, preset.margin)
        losses = {
            "words": scale * self.words(weights, self.word_logits(), counts),
            "kl": scale * preset.kl_weight * dirichlet_kl(concentration, preset.prior, allowed),
            "labels": preset.alignment_weight * alignment,
            **self.backbone_losses(batch, logits),
        }
        if self.authors:
            losses["authors"] = scale * self.authors(weights, self.author_logits(), batch.authors)
        if self.self_training and self.training:
            losses |= self.self_training.losses(
                batch,
                logits.log_softmax(dim=1),
                class_log_probs,
                lambda: self._class_log_probs(self.encoder(batch.clean_inputs)),
            )
        return {name: loss.mean() for name, loss in losses.items()}

    def word_log_probs(self) -> Tensor:
        return self.words.log_probs(self.word_logits())

    def axes(self) -> Axes:
        axes = self.preset.encoder_axes(self.encoder) | axes_of(self.words, "words", "topic_words")
        return axes | axes_of(self.authors, "authors", "authors") if self.authors else axes

    def _class_log_probs(self, topic_logits: Tensor) -> Tensor:
        return (topic_logits.softmax(dim=1) @ self.membership + 1e-30).log()
