"""S2vNTM: one implementation, with the paper's settings and with ours."""

import math
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.nn.decoders import MixtureDecoder, mixture_loss
from topicserve_trainer.nn.embeddings import extend_embeddings, train_embeddings
from topicserve_trainer.nn.encoder import TermEncoder, TermTable
from topicserve_trainer.nn.model import Axes, Schedule, TopicModel
from topicserve_trainer.nn.sparse import Batch
from topicserve_trainer.s2vntm import vmf
from topicserve_trainer.s2vntm.discovery import SeedMap
from topicserve_trainer.s2vntm.init import seeded_start
from topicserve_trainer.s2vntm.layers import EmbeddingDecoder, TemperedDirection
from topicserve_trainer.s2vntm.losses import (
    KeywordGroups,
    keyword_loss,
    label_loss,
    match_topics,
    negative_loss,
    self_training_loss,
)
from topicserve_trainer.s2vntm.presets import choose_hyperparameters
from topicserve_trainer.s2vntm.supervision import Supervision

_START_CONCENTRATION = 200.0
_LOG_CONCENTRATION_RANGE = (-3.0, 10.0)
# The linear encoder's outputs are the start's logits divided by this.
_LOGIT_SCALE = 15.0


class S2vntm(TopicModel):
    # [documents, topics]: the topics of each document's labels. [topics]: those with a label.
    allowed: Tensor
    has_label: Tensor
    # [groups]: the topic that bears each keyword group's name.
    named: Tensor
    # [documents, topics]: the seeded start's logits, which self-training follows.
    targets: Tensor
    # [table rows, topics]: the part of the table that came from the seeded start.
    start_table: Tensor

    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        self.hyperparameters = hyperparameters = choose_hyperparameters(settings)
        self.terms = dataset.topic_terms
        topics, rows = len(dataset.topics), dataset.term_rows.shape[1]
        columns = dataset.topic_words.searchsorted
        self.groups = KeywordGroups(
            [[columns(f).tolist() for f in own.keywords] for own in self.terms if own.keywords]
        )
        # Whether something other than matching has already tied each name to a topic.
        self.tied = True

        last = TemperedDirection(topics, hyperparameters.temperature, settings.temperature)
        widths = hyperparameters.hidden_units
        table = TermTable(rows, (*widths, topics)[0], initial_scale=0.05 if widths else 0)
        self.encoder = TermEncoder({"terms": table}, *_dense_layers(widths, topics), last)
        self.concentration = nn.Linear(topics, 1)
        nn.init.zeros_(self.concentration.weight)
        nn.init.constant_(self.concentration.bias, math.log(_START_CONCENTRATION))

        frequencies = torch.as_tensor(dataset.counts[dataset.training].sum(axis=0) + 0.5)
        banned = torch.zeros(topics, len(frequencies), dtype=torch.bool)
        for row, own in zip(banned, self.terms, strict=True):
            row[columns(own.banned)] = True
        background = frequencies.log() * hyperparameters.background
        self.words = EmbeddingDecoder(background, banned, hyperparameters.embedding_dimension)
        self.authors = MixtureDecoder(len(dataset.author_ids))
        self.topic_authors = nn.Parameter(self.authors.initial_logits(topics))

        named = torch.tensor([bool(own.keywords) for own in self.terms]).nonzero()[:, 0]
        self.register_buffer("named", named, persistent=False)
        has_label = torch.tensor([topic.label is not None for topic in dataset.topics])
        self.register_buffer("has_label", has_label, persistent=False)
        self.register_buffer("allowed", torch.as_tensor(dataset.label_topics()), persistent=False)
        self.register_buffer("targets", torch.empty(0), persistent=False)
        self.register_buffer(
            "start_table", torch.zeros(rows if hyperparameters.seeded_start else 0, topics)
        )

    @property
    def last(self) -> TemperedDirection:
        return cast(TemperedDirection, self.encoder.head[-1])

    @classmethod
    def term_settings(cls, settings: TrainSettings) -> TermSettings:
        return choose_hyperparameters(settings).terms

    @torch.no_grad()
    def initialize(self, dataset: Dataset, *, warm: bool) -> None:
        seed = self.settings.random_seed
        supervision = Supervision.of(dataset, self.terms, seed)
        features = dataset.features[dataset.training][:, dataset.topic_words]
        embeddings = self.words.word_embeddings.numpy()
        if embeddings.any():
            embeddings[:] = extend_embeddings(features, embeddings)
        else:
            embeddings[:] = train_embeddings(features, embeddings.shape[1], seed)
        seed_map = SeedMap(dataset, supervision, embeddings)
        missed = seed_map.missed_documents(seed) if self.hyperparameters.seeded_start else None
        self.warnings += seed_map.warnings
        [table] = self.encoder.term_tables()
        if not self.hyperparameters.hidden_units:
            # On the sphere's diagonal all topics are equal, so weak evidence gives weak weights.
            table.bias.fill_(len(dataset.topics) ** -0.5)
        if missed is None:
            self.tied = warm or bool(supervision.labels.any())
            return

        start = seeded_start(dataset, self.terms, supervision, missed, self.settings.without)
        self.targets, self._logits_of = torch.as_tensor(start.logits), start.logits_of
        # A fine-tune starts afresh from its keywords, and keeps what training had added.
        table.weight.sub_(self.start_table)
        self.start_table = torch.as_tensor(start.table / _LOGIT_SCALE)
        table.weight.add_(self.start_table)
        shares = self.targets[supervision.rows].softmax(dim=1).numpy().T
        self.words.start_from(torch.as_tensor(shares @ dataset.counts[supervision.rows]))
        authors = shares @ dataset.authors[supervision.rows]
        self.topic_authors.copy_(torch.as_tensor(authors + 0.05).log().log_softmax(dim=1))

    def reset_rows(self, rows: Tensor) -> None:
        super().reset_rows(rows)
        if self.hyperparameters.seeded_start:
            self.start_table[rows] = 0

    def on_shard(self, shard: Dataset) -> None:
        self.allowed = torch.as_tensor(shard.label_topics())
        if self.hyperparameters.seeded_start:
            self.targets = torch.as_tensor(self._logits_of(shard))

    def schedule(self, dataset: Dataset, *, warm: bool) -> Schedule:
        size = dataset.training_size
        if self.hyperparameters.hidden_units:
            steps = 200 if warm else max(50 * math.ceil(size / 256), 500)
            return Schedule(steps, 256, 0.01, shape="one_cycle", patience=None)
        # The start has already followed the keywords. Corrections take more steps to hold.
        warm_steps = 40 if len(dataset.corrections) else 12
        return Schedule(
            steps=warm_steps if warm else int(np.clip(3 * size // 512, 150, 2_000)),
            batch_size=512,
            learning_rate=0.02,
            table_learning_rate=1 / _LOGIT_SCALE,
            table_damping=8 * _LOGIT_SCALE,
            term_dropout=0.25,
            validations=2 if warm else 6,
            patience=None,
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        hyperparameters = self.hyperparameters
        value = self.encoder.head[:-1](self.encoder.embed(batch.inputs))
        mean = self.last.direction(value)
        concentration = self.concentration(mean)[:, 0].clamp(*_LOG_CONCENTRATION_RANGE).exp()
        concentration = concentration + hyperparameters.least_concentration
        point = vmf.sample(mean, concentration) if self.training else mean
        weights = self.last.temper(point).softmax(dim=1)
        word_log_probs = self.words()

        bound = {
            "words": mixture_loss(weights, word_log_probs.exp(), batch.counts),
            "kl": vmf.kl_from_uniform(concentration, mean.shape[1]),
        }
        if self.authors.items:
            bound["authors"] = self.authors(weights, self.topic_authors, batch.authors)
        scale = (
            1 / (batch.counts.row_sums(batch.counts.values) + 10) if hyperparameters.per_word else 1
        )
        losses = {name: (scale * loss).mean() for name, loss in bound.items()}

        logits = self.last.temper(mean)
        labels = self.allowed[batch.rows]
        losses["labels"] = hyperparameters.label_weight * label_loss(logits, labels).mean()
        if hyperparameters.self_training_weight:
            loss = self_training_loss(logits, self.targets[batch.rows], self.has_label)
            losses["self_training"] = (
                hyperparameters.self_training_weight * (loss * ~labels.any(1)).mean()
            )
        if len(self.groups):
            groups, words = self.groups, self.words
            matched = self.named if self.tied else match_topics(word_log_probs, groups)
            share = 1 / len(word_log_probs) if hyperparameters.per_word else 1
            pull = keyword_loss(word_log_probs, groups, matched)
            push = negative_loss(
                word_log_probs,
                groups,
                matched,
                words.word_embeddings,
                words.background,
                sample=self.training,
            )
            losses["keywords"] = share * hyperparameters.keyword_weight * pull
            losses["negatives"] = share * hyperparameters.negative_weight * push
        return losses

    @torch.no_grad()
    def on_train_end(self) -> None:
        """Move each topic to the place of the keyword group that it matched."""
        if self.tied or not len(self.groups):
            return
        matched = match_topics(self.words(), self.groups)
        places = torch.arange(len(self.terms))
        order = torch.empty_like(places)
        order[self.named] = matched
        order[~torch.isin(places, self.named)] = places[~torch.isin(places, matched)]
        state = self.state_dict()
        for name, axes in self.axes().items():
            if "topics" in axes:
                state[name].copy_(state[name].index_select(axes.index("topics"), order))

    def word_log_probs(self) -> Tensor:
        log_probs: Tensor = self.words()
        return log_probs

    def axes(self) -> Axes:
        axes: Axes = {
            "words.topic_embeddings": ("topics",),
            "words.word_embeddings": ("topic_words",),
            "concentration.weight": (None, "topics"),
            "topic_authors": ("topics", "authors"),
        }
        if self.hyperparameters.seeded_start:
            axes["start_table"] = ("table_rows", "topics")
        if self.hyperparameters.hidden_units:
            outputs = self.encoder.head[-3:-1].state_dict(prefix="encoder.head.")
            axes |= {name: ("topics",) for name, value in outputs.items() if value.dim()}
        else:
            axes["encoder.tables.terms.weight"] = ("table_rows", "topics")
            axes["encoder.tables.terms.bias"] = ("topics",)
        if self.settings.temperature == "per-topic":
            axes[f"encoder.head.{len(self.encoder.head) - 1}.log_temperature"] = ("topics",)
        return axes


def _dense_layers(widths: tuple[int, ...], topics: int) -> list[nn.Module]:
    """What follows the table, which is the first of the hidden layers."""
    if not widths:
        return []
    layers: list[nn.Module] = [nn.ReLU()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return [*layers, nn.Dropout(0.5), nn.Linear(widths[-1], topics), nn.BatchNorm1d(topics)]
