"""The S2vNTM model: a vMF posterior, an embedding decoder and the keyword losses."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.nn.decoders import MixtureDecoder, mixture_loss
from topicserve_trainer.nn.embeddings import extend_embeddings, train_embeddings, word_features
from topicserve_trainer.nn.encoder import TermEncoder, TermTable, mlp_head
from topicserve_trainer.nn.losses import margin_loss
from topicserve_trainer.nn.model import Axes, Schedule, TopicModel, axes_of
from topicserve_trainer.nn.sparse import Batch
from topicserve_trainer.s2vntm import vmf
from topicserve_trainer.s2vntm.coverage import SeedCoverage
from topicserve_trainer.s2vntm.init import SeededClassifier
from topicserve_trainer.s2vntm.layers import EmbeddingDecoder, TemperedDirection
from topicserve_trainer.s2vntm.losses import (
    KeywordGroups,
    keyword_loss,
    match_topics,
    negative_loss,
    self_training_loss,
)
from topicserve_trainer.s2vntm.presets import PRESETS
from topicserve_trainer.s2vntm.weak_labels import WeakLabels

_INITIAL_CONCENTRATION = 200.0
_LOG_CONCENTRATION_RANGE = (-3.0, 10.0)
# The linear encoder's outputs are the seeded classifier's logits divided by this.
_LOGIT_SCALE = 15.0
_LABEL_MARGIN = 2.0


class S2vntm(TopicModel):
    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        self.preset = preset = PRESETS[settings.preset]
        terms, topics, rows = dataset.topic_terms, len(dataset.topics), dataset.term_rows.shape[1]
        columns = dataset.topic_words.searchsorted
        self.groups = KeywordGroups(
            [[columns(f).tolist() for f in own.keywords] for own in terms if own.keywords]
        )
        # False if a random initialization leaves it to `match_topics` to find each group's topic.
        self.groups_are_fixed = True

        tempered = TemperedDirection(topics, preset.temperature, settings.temperature)
        widths = preset.hidden_units
        table = TermTable(rows, (*widths, topics)[0], initial_scale=0.05 if widths else 0)
        hidden = mlp_head(widths, topics, dropout=0.5) if widths else []
        self.encoder = TermEncoder({"terms": table}, *hidden, tempered)
        self.concentration = nn.Linear(topics, 1)
        nn.init.zeros_(self.concentration.weight)
        nn.init.constant_(self.concentration.bias, math.log(_INITIAL_CONCENTRATION))

        frequencies = torch.as_tensor(dataset.counts[dataset.training].sum(axis=0) + 0.5)
        banned = torch.zeros(topics, len(frequencies), dtype=torch.bool)
        for row, own in zip(banned, terms, strict=True):
            row[columns(own.banned)] = True
        background = frequencies.log() * preset.background
        self.words = EmbeddingDecoder(background, banned, preset.embedding_dimension)
        self.authors = MixtureDecoder(len(dataset.author_ids))
        self.topic_authors = nn.Parameter(self.authors.initial_logits(topics))

        # [groups]: the topic that has each keyword group's name.
        group_topics = torch.tensor([bool(own.keywords) for own in terms]).nonzero()[:, 0]
        self.group_topics = nn.Buffer(group_topics, persistent=False)
        has_label = torch.tensor([topic.label is not None for topic in dataset.topics])
        self.has_label = nn.Buffer(has_label, persistent=False)
        # [documents, topics]: the topics of each document's labels, and self-training's logits.
        self.allowed: Tensor = nn.Buffer(torch.as_tensor(dataset.label_topics()), persistent=False)
        self.targets: Tensor = nn.Buffer(torch.empty(0), persistent=False)
        # The part of the term table that the seeded initialization gave. Its name is stored.
        self.start_table: Tensor = nn.Buffer(torch.zeros(rows if preset.seeded_init else 0, topics))
        self._classifier = SeededClassifier()

    @property
    def tempered(self) -> TemperedDirection:
        return cast(TemperedDirection, self.encoder.head[-1])

    @classmethod
    def term_settings(cls, settings: TrainSettings) -> TermSettings:
        return PRESETS[settings.preset].terms

    @torch.no_grad()
    def initialize(self, dataset: Dataset, *, warm: bool) -> None:
        seed, features = self.settings.random_seed, word_features(dataset)
        weak = WeakLabels.of(dataset, seed)
        embeddings = self.words.word_embeddings.numpy()
        if embeddings.any():
            embeddings[:] = extend_embeddings(features, embeddings)
        else:
            embeddings[:] = train_embeddings(features, embeddings.shape[1], seed)
        coverage = SeedCoverage(dataset, weak, embeddings)
        unseeded = coverage.unseeded_shares(seed) if self.preset.seeded_init else None
        self.warnings += coverage.warnings
        [table] = self.encoder.term_tables()
        if not self.preset.hidden_units:
            # On the sphere's diagonal all topics are equal, so weak evidence gives weak weights.
            table.bias.fill_(len(dataset.topics) ** -0.5)
        if unseeded is None:
            self.groups_are_fixed = warm or bool(weak.labels.any())
            return

        seeded_table, logits = self._classifier.fit(dataset, weak, unseeded, self.preset)
        self.targets = torch.as_tensor(logits)
        # A fine-tune replaces the seeded part of the table, and keeps what training added to it.
        table.weight.sub_(self.start_table)
        self.start_table = torch.as_tensor(seeded_table / _LOGIT_SCALE)
        table.weight.add_(self.start_table)
        shares = self.targets[weak.rows].softmax(dim=1).numpy().T
        self.words.fit_counts(torch.as_tensor(shares @ dataset.counts[weak.rows]))
        authors = shares @ dataset.authors[weak.rows]
        self.topic_authors.copy_(torch.as_tensor(authors + 0.05).log().log_softmax(dim=1))

    def reset_rows(self, rows: Tensor) -> None:
        super().reset_rows(rows)
        if self.preset.seeded_init:
            self.start_table[rows] = 0

    def on_shard(self, shard: Dataset) -> None:
        self.allowed = torch.as_tensor(shard.label_topics())
        if self.preset.seeded_init:
            self.targets = torch.as_tensor(self._classifier.predict(shard))

    def schedule(self, dataset: Dataset, *, warm: bool) -> Schedule:
        size = dataset.training_size
        if self.preset.hidden_units:
            steps = 200 if warm else max(50 * math.ceil(size / 256), 500)
            return Schedule(steps, 256, 0.01, shape="one_cycle", patience=None)
        # Initialization has already applied keyword edits. Corrections need more steps.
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
        preset = self.preset
        value = self.encoder.head[:-1](self.encoder.embed(batch.inputs))
        mean = self.tempered.direction(value)
        concentration = self.concentration(mean)[:, 0].clamp(*_LOG_CONCENTRATION_RANGE).exp()
        concentration = concentration + preset.min_concentration
        point = vmf.sample(mean, concentration) if self.training else mean
        weights = self.tempered.temper(point).softmax(dim=1)
        word_log_probs = self.words()

        elbo = {
            "words": mixture_loss(weights, word_log_probs.exp(), batch.counts),
            "kl": vmf.kl_from_uniform(concentration, mean.shape[1]),
        }
        if self.authors.items:
            elbo["authors"] = self.authors(weights, self.topic_authors, batch.authors)
        scale = 1 / (batch.counts.row_sums(batch.counts.values) + 10) if preset.per_word else 1
        losses = {name: (scale * loss).mean() for name, loss in elbo.items()}

        logits = self.tempered.temper(mean)
        labels = self.allowed[batch.rows]
        losses["labels"] = preset.label_weight * margin_loss(logits, labels, _LABEL_MARGIN).mean()
        if preset.self_training_weight:
            loss = self_training_loss(logits, self.targets[batch.rows], self.has_label)
            losses["self_training"] = preset.self_training_weight * (loss * ~labels.any(1)).mean()
        if len(self.groups):
            groups, words = self.groups, self.words
            matched: Tensor = self.group_topics
            if not self.groups_are_fixed:
                matched = match_topics(word_log_probs, groups)
            share = 1 / len(word_log_probs) if preset.per_word else 1
            pull = keyword_loss(word_log_probs, groups, matched)
            push = negative_loss(
                word_log_probs,
                groups,
                matched,
                words.word_embeddings,
                words.background,
                sample=self.training,
            )
            losses["keywords"] = share * preset.keyword_weight * pull
            losses["negatives"] = share * preset.negative_weight * push
        return losses

    @torch.no_grad()
    def on_train_end(self) -> None:
        """Move each topic to the place of the keyword group that it matched."""
        if self.groups_are_fixed or not len(self.groups):
            return
        matched = match_topics(self.words(), self.groups)
        places = torch.arange(len(self.has_label))
        order = torch.empty_like(places)
        order[self.group_topics] = matched
        order[~torch.isin(places, self.group_topics)] = places[~torch.isin(places, matched)]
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
        if self.preset.seeded_init:
            axes["start_table"] = ("table_rows", "topics")
        if self.preset.hidden_units:
            axes |= axes_of(self.encoder.head[-3:-1], "encoder.head", "topics")
        else:
            axes["encoder.tables.terms.weight"] = ("table_rows", "topics")
            axes["encoder.tables.terms.bias"] = ("topics",)
        if self.settings.temperature == "per-topic":
            axes[f"encoder.head.{len(self.encoder.head) - 1}.log_temperature"] = ("topics",)
        return axes
