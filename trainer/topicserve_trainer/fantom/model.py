"""What FANToM adds to every backbone: the aligned prior, the author decoder and the label loss."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from topicserve_core.inference.scoring import topic_groups
from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.fantom.init import guess_topics, topic_log_probs
from topicserve_trainer.fantom.layers import LabelThenTopic, LogSoftplus
from topicserve_trainer.fantom.losses import (
    alignment_loss,
    dirichlet_kl,
    one_against_rest_loss,
    sample_topic_weights,
)
from topicserve_trainer.fantom.presets import PRESETS
from topicserve_trainer.fantom.self_training import SelfTraining
from topicserve_trainer.nn.encoder import TermEncoder, TermTable
from topicserve_trainer.nn.model import Axes, Schedule, TopicModel
from topicserve_trainer.nn.sparse import Batch

_HINGE_MARGIN = 8.0


class Fantom(TopicModel):
    """A backbone says how topics score words and authors, and may add losses of its own."""

    # [topics, groups]; the first groups are the labels.
    membership: Tensor

    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        self.hyperparameters = PRESETS[settings.preset]
        self.is_paper = settings.preset == "paper"
        self.one_against_rest = dataset.multi_label and not self.is_paper
        groups = topic_groups(dataset.topics)
        self.register_buffer("membership", torch.eye(groups.max() + 1)[groups], persistent=False)
        self.encoder = self.build_encoder(dataset)
        self.words = self.hyperparameters.decoder(len(dataset.topic_words))
        self.authors = (
            self.hyperparameters.decoder(len(dataset.author_ids)) if dataset.author_ids else None
        )
        self.teacher: SelfTraining | None = None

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

    def build_encoder(self, dataset: Dataset) -> TermEncoder:
        rows, (topics, groups) = dataset.term_rows.shape[1], self.membership.shape
        if self.is_paper:
            return TermEncoder(
                {"hidden": TermTable(rows, 512, initial_scale=0.01)},
                nn.ReLU(),
                nn.Dropout(0.25),
                nn.Linear(512, topics),
                nn.BatchNorm1d(topics),
                LogSoftplus(),
            )
        if topics == groups:
            return TermEncoder({"groups": TermTable(rows, groups)})
        tables = {"groups": TermTable(rows, groups), "topics": TermTable(rows, topics)}
        return TermEncoder(tables, LabelThenTopic(topic_groups(dataset.topics)))

    def encode(self, batch: Batch) -> Tensor:
        """Topic logits, from the text alone."""
        logits: Tensor = self.encoder(batch.inputs)
        return logits

    @torch.no_grad()
    def initialize(self, dataset: Dataset, *, warm: bool) -> None:
        rows = dataset.training
        labels = torch.as_tensor(dataset.labels.astype(bool).toarray())
        if labels[rows].any(dim=1).all() and labels.shape[1] < self.membership.shape[1]:
            self.warnings.append(
                "Every document has a label, so the topics with no label had nothing to learn from."
            )
        if warm or self.is_paper:
            return
        allowed = self._allowed(self._groups(labels[rows])).numpy()
        shares, self._naive_bayes = guess_topics(dataset, allowed, self.settings.random_seed)
        self.init_topics(*_topic_contents(dataset, shares))
        self.teacher = SelfTraining(
            _for_all_rows(dataset, shares),
            self.membership,
            torch.as_tensor(rows)[~labels[rows].any(dim=1)],
            self_trains=bool(labels[rows].any()) and not dataset.multi_label,
        )

    def on_shard(self, shard: Dataset) -> None:
        if self.teacher:
            allowed = shard.label_topics()[shard.training]
            allowed[~allowed.any(axis=1)] = True
            self.teacher.guess = _for_all_rows(shard, self._naive_bayes.guess(shard, allowed))

    @torch.no_grad()
    def reinitialize_topics(self, dataset: Dataset, members: Mask) -> None:
        if self.is_paper:
            return
        restarted = torch.as_tensor(members.any(axis=0))
        words, authors = _topic_contents(dataset, members[dataset.training].astype(np.float32))
        state, axes = self.state_dict(), self.axes()
        kept = {name: value.clone() for name, value in state.items()}
        self.init_topics(torch.where(restarted[:, None], words, self.word_log_probs()), authors)
        for name, value in kept.items():
            if axes.get(name, (None,))[0] == "topics":
                value[restarted] = state[name][restarted]
        self.load_state_dict(kept)

    def schedule(self, dataset: Dataset, *, warm: bool) -> Schedule:
        size = dataset.training_size
        if self.is_paper:
            steps = min(60 + size // 128, 200) if warm else 100 * math.ceil(size / 128)
            return Schedule(steps, 128, 1e-3, shape="constant", validations=100, patience=10)
        batch_size = int(np.clip(size // 75, 64, 1_024))
        return Schedule(
            steps=120 if warm else int(np.clip(6 * size // batch_size, 150, 5_000)),
            batch_size=batch_size,
            learning_rate=0.02,
            # At the full rate, the noise of a fine-tune's steps alone would move documents.
            table_learning_rate=2.0 if warm else 6.0,
            # In a large corpus, a rare term has less to add and more noise to fit.
            table_damping=2.0 if warm else max(batch_size / 85, 2.0),
            term_dropout=0.1 if self.one_against_rest else 0.3,
            labelled_share=0.3,
            # The rates fall to nothing, so the last step is the best unless the user asks for more.
            patience=4 if self.settings.epochs and not warm else None,
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        hyperparameters, counts = self.hyperparameters, batch.counts
        logits = self.encode(batch)
        labels = self._groups(batch.labels)
        allowed = self._allowed(labels)
        if self.is_paper:
            concentration, scale = logits.exp(), logits.new_ones(())
        else:
            # A word's second use in a text says less than its first.
            counts = counts.with_values(1 + counts.values.log())
            # As in LDA, the evidence grows with the words.
            lengths = counts.row_sums(counts.values) + 1
            shares = logits.masked_fill(~allowed, -math.inf).softmax(dim=1)
            concentration = hyperparameters.prior + lengths[:, None] * shares
            # About one word's worth, so that no long text swamps the labels.
            scale = 2 / (lengths + lengths.mean())
        weights = sample_topic_weights(concentration, allowed, sample=self.training)
        group_logits = self._group_log_probs(logits)
        if self.one_against_rest:
            unnormalised = group_logits + logits.logsumexp(dim=1, keepdim=True)
            alignment = one_against_rest_loss(unnormalised, labels, _HINGE_MARGIN)
        else:
            alignment = alignment_loss(group_logits, labels, hyperparameters.margin)
        losses = {
            "words": scale * self.words(weights, self.word_logits(), counts),
            "kl": scale
            * hyperparameters.kl_weight
            * dirichlet_kl(concentration, hyperparameters.prior, allowed),
            "labels": hyperparameters.alignment_weight * alignment,
            **self.backbone_losses(batch, logits),
        }
        if self.authors:
            losses["authors"] = scale * self.authors(weights, self.author_logits(), batch.authors)
        if self.teacher and self.training:
            losses |= self.teacher.losses(
                batch,
                logits.log_softmax(dim=1),
                group_logits,
                lambda: self._group_log_probs(self.encoder(batch.clean_inputs)),
            )
        return {name: loss.mean() for name, loss in losses.items()}

    def word_log_probs(self) -> Tensor:
        return self.words.log_probs(self.word_logits())

    def axes(self) -> Axes:
        authors = self.authors.axes("authors", "authors") if self.authors else {}
        return self.encoder_axes() | self.words.axes("words", "topic_words") | authors

    def encoder_axes(self) -> Axes:
        if self.is_paper:
            last_layers = self.encoder.head[2:].state_dict(prefix="encoder.head.")
            return {name: ("topics",) for name, value in last_layers.items() if value.dim()}
        axes: Axes = {}
        for axis in ("groups", "topics"):
            axes[f"encoder.tables.{axis}.weight"] = ("table_rows", axis)
            axes[f"encoder.tables.{axis}.bias"] = (axis,)
        return axes

    def _group_log_probs(self, topic_logits: Tensor) -> Tensor:
        return (topic_logits.softmax(dim=1) @ self.membership + 1e-30).log()

    def _groups(self, labels: Tensor) -> Tensor:
        """Labels [documents, labels] as [documents, groups]."""
        return nn.functional.pad(labels, (0, self.membership.shape[1] - labels.shape[1]))

    def _allowed(self, groups: Tensor) -> Tensor:
        """The topics of a document's labels; every topic if it has none. [documents, topics]"""
        return (groups.float() @ self.membership.T > 0) | ~groups.any(dim=1, keepdim=True)


def _for_all_rows(dataset: Dataset, shares: Floats) -> Tensor:
    """With zeros for the documents that are not trained on."""
    guess = torch.zeros(len(dataset.rows), shares.shape[1])
    guess[dataset.training] = torch.as_tensor(shares, dtype=torch.float32)
    return guess


def _topic_contents(dataset: Dataset, shares: Floats) -> tuple[Tensor, Tensor]:
    """Each topic's word and author log-probabilities. shares: [training documents, topics]"""
    counts = dataset.counts[dataset.training]
    counts.data = 1 + np.log(counts.data)
    words, authors = (
        torch.as_tensor(topic_log_probs(items, shares), dtype=torch.float32)
        for items in (counts, dataset.authors[dataset.training])
    )
    return words, authors
