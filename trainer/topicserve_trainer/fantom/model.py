"""FANToM on the Dirichlet VAE: one implementation, with the paper's settings and with ours."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from topicserve_core.scoring import topic_groups
from topicserve_trainer.batches import Batch
from topicserve_trainer.dataset import Dataset
from topicserve_trainer.decoders import Decoder, MixtureDecoder, ProductDecoder
from topicserve_trainer.encoder import TermEncoder, TermTable
from topicserve_trainer.fantom.layers import LabelThenTopic, LogSoftplus
from topicserve_trainer.fantom.losses import alignment_loss, dirichlet_kl, sample_topic_weights
from topicserve_trainer.fantom.start import cluster, topic_totals
from topicserve_trainer.model import Axes, Schedule, TopicModel
from topicserve_trainer.settings import TrainSettings
from topicserve_trainer.terms import TermSettings


@dataclass(frozen=True)
class _Recipe:
    terms: TermSettings
    decoder: type[MixtureDecoder] | type[ProductDecoder]
    prior: float
    kl_weight: float
    alignment_weight: float
    margin: float


_RECIPES = {
    "default": _Recipe(
        TermSettings(), MixtureDecoder, prior=0.1, kl_weight=1, alignment_weight=1, margin=4
    ),
    # Table 3 and section 5.1.
    "paper": _Recipe(
        TermSettings(
            max_words=30_000,
            max_phrase_length=1,
            lead_boost=0,
            stem_weight=0,
            max_topic_words=20_000,
            topic_word_min_documents=30,
            topic_word_max_share=0.85,
        ),
        ProductDecoder,
        prior=0.02,
        kl_weight=2,
        alignment_weight=50,
        margin=0,
    ),
}


class Fantom(TopicModel):
    # [topics, groups]; the first groups are the labels.
    membership: Tensor

    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        self.recipe = _RECIPES[settings.preset]
        self.is_paper = settings.preset == "paper"
        groups = topic_groups(dataset.topics)
        rows, topics, group_count = dataset.term_rows.shape[1], len(groups), int(groups.max()) + 1
        self.register_buffer("membership", torch.eye(group_count)[groups], persistent=False)
        if self.is_paper:
            self.encoder = TermEncoder(
                {"hidden": TermTable(rows, 512, initial_scale=0.01)},
                nn.ReLU(),
                nn.Dropout(0.25),
                nn.Linear(512, topics),
                nn.BatchNorm1d(topics),
                LogSoftplus(),
            )
        elif topics == group_count:
            self.encoder = TermEncoder({"groups": TermTable(rows, group_count)})
        else:
            tables = {"groups": TermTable(rows, group_count), "topics": TermTable(rows, topics)}
            self.encoder = TermEncoder(tables, LabelThenTopic(groups))
        self.words: Decoder = self.recipe.decoder(topics, len(dataset.topic_words))
        self.authors: Decoder | None = None
        if dataset.author_ids:
            self.authors = self.recipe.decoder(topics, len(dataset.author_ids))

    @classmethod
    def term_settings(cls, settings: TrainSettings) -> TermSettings:
        return _RECIPES[settings.preset].terms

    def start(self, dataset: Dataset, *, warm: bool) -> None:
        if warm or self.is_paper:
            return
        labels = torch.as_tensor(dataset.labels.toarray() > 0)
        allowed = self._allowed(self._groups(labels)).numpy()
        rows, assigned = cluster(dataset, allowed, np.random.default_rng(self.settings.random_seed))
        for decoder, counts in ((self.words, dataset.counts), (self.authors, dataset.authors)):
            if isinstance(decoder, MixtureDecoder):
                totals = topic_totals(counts[rows], assigned, np.ones(len(rows)), allowed.shape[1])
                decoder.start_from(torch.as_tensor(totals))

    def schedule(self, dataset: Dataset, *, warm: bool) -> Schedule:
        size = len(dataset.training)
        if self.is_paper:
            steps = 200 if warm else 100 * math.ceil(size / 128)
            return Schedule(steps, 128, 1e-3, shape="constant", validations=100, patience=10)
        batch_size = int(np.clip(size // 75, 64, 1_024))
        return Schedule(
            steps=120 if warm else int(np.clip(6 * size // batch_size, 150, 5_000)),
            batch_size=batch_size,
            learning_rate=0.02,
            table_learning_rate=4.0,
            term_dropout=0.25,
            patience=None if warm else 4,
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.encoder(batch.inputs)
        labels = self._groups(batch.labels)
        allowed = self._allowed(labels)
        if self.is_paper:
            concentration, scale = logits.exp(), logits.new_ones(())
        else:
            # As in LDA, the evidence grows with the words. Scaling by them lets no document swamp.
            lengths = batch.counts.row_sums(batch.counts.values) + 1
            shares = logits.masked_fill(~allowed, -math.inf).softmax(dim=1)
            concentration, scale = self.recipe.prior + lengths[:, None] * shares, 1 / lengths
        weights = sample_topic_weights(concentration, allowed, sample=self.training)
        group_logits = (logits.softmax(dim=1) @ self.membership + 1e-30).log()
        recipe = self.recipe
        losses = {
            "words": scale * self.words(weights, batch.counts),
            "kl": scale * recipe.kl_weight * dirichlet_kl(concentration, recipe.prior, allowed),
            "labels": recipe.alignment_weight * alignment_loss(group_logits, labels, recipe.margin),
        }
        if self.authors:
            losses["authors"] = scale * self.authors(weights, batch.authors)
        return {name: loss.mean() for name, loss in losses.items()}

    def word_log_probs(self) -> Tensor:
        return self.words.log_probs()

    def axes(self) -> Axes:
        axes = self.words.axes("words", "topic_words")
        if self.authors:
            axes |= self.authors.axes("authors", "authors")
        if self.is_paper:
            last_layers = self.encoder.head[2:].state_dict(prefix="encoder.head.")
            return axes | {name: ("topics",) for name, value in last_layers.items() if value.dim()}
        for axis in ("groups", "topics"):
            axes[f"encoder.tables.{axis}.weight"] = ("table_rows", axis)
            axes[f"encoder.tables.{axis}.bias"] = (axis,)
        return axes

    def _groups(self, labels: Tensor) -> Tensor:
        """Labels [documents, labels] as [documents, groups]."""
        return nn.functional.pad(labels, (0, self.membership.shape[1] - labels.shape[1]))

    def _allowed(self, groups: Tensor) -> Tensor:
        """The topics of a document's labels; every topic if it has none. [documents, topics]"""
        return (groups.float() @ self.membership.T > 0) | ~groups.any(dim=1, keepdim=True)
