"""FANToM's two presets: hyperparameters, encoder, posterior and schedule. Backbones share them."""

import math

import numpy as np
from torch import Tensor

from topicserve_trainer.config.settings import Preset
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.fantom.layers import HierarchicalSoftmax, LogSoftplus
from topicserve_trainer.nn.decoders import MixtureDecoder, ProductDecoder
from topicserve_trainer.nn.encoder import TermEncoder, TermTable, mlp_head
from topicserve_trainer.nn.model import Axes, Schedule, axes_of
from topicserve_trainer.nn.sparse import SparseRows


class DefaultPreset:
    """A linear encoder and LDA's decoder, initialized by naive Bayes."""

    terms = TermSettings(gram_weight=0.7)
    decoder: type[MixtureDecoder | ProductDecoder] = MixtureDecoder
    # The Dirichlet prior's concentration.
    prior = 0.1
    kl_weight = 1
    alignment_weight = 1
    margin = 6
    embedding_size = 128
    # The word loss is a mean over a document's words here, and a sum in the paper.
    clustering_weight = 1
    init_from_data = True
    # On a multi-label corpus, align each label on its own.
    one_vs_rest = True
    ctm_reads_terms = True

    def encoder(self, rows: int, membership: Tensor) -> TermEncoder:
        topics, classes = membership.shape
        # Stored weights know the classes' table as "groups".
        tables = {"groups": TermTable(rows, classes)}
        if topics == classes:
            return TermEncoder(tables)
        tables["topics"] = TermTable(rows, topics)
        return TermEncoder(tables, HierarchicalSoftmax(membership))

    def encoder_axes(self, encoder: TermEncoder) -> Axes:
        return {
            "encoder.tables.groups.weight": ("table_rows", "classes"),
            "encoder.tables.groups.bias": ("classes",),
            "encoder.tables.topics.weight": ("table_rows", "topics"),
            "encoder.tables.topics.bias": ("topics",),
        }

    def elbo_inputs(
        self, logits: Tensor, allowed: Tensor, counts: SparseRows
    ) -> tuple[Tensor, SparseRows, Tensor]:
        """The posterior's concentration, the counts to reconstruct, and each document's weight."""
        # A word's second use in a text says less than its first.
        counts = counts.with_values(1 + counts.values.log())
        # As in LDA, the concentration grows with the text's length.
        lengths = counts.row_sums(counts.values) + 1
        shares = logits.masked_fill(~allowed, -math.inf).softmax(dim=1)
        # The weight gives about a mean over the words, so that no long text swamps the labels.
        return self.prior + lengths[:, None] * shares, counts, 2 / (lengths + lengths.mean())

    def schedule(self, dataset: Dataset, *, warm: bool, has_epochs: bool) -> Schedule:
        size = dataset.training_size
        batch_size = int(np.clip(size // 75, 64, 1_024))
        return Schedule(
            steps=120 if warm else int(np.clip(6 * size // batch_size, 150, 5_000)),
            batch_size=batch_size,
            learning_rate=0.02,
            # At the full rate, the noise of a fine-tune's steps alone would move documents.
            table_learning_rate=2.0 if warm else 6.0,
            # In a large corpus, a rare term has less to add and more noise to fit.
            table_damping=2.0 if warm else max(batch_size / 85, 2.0),
            term_dropout=0.1 if dataset.multi_label else 0.3,
            labelled_share=0.3,
            # The rates decay to zero, so the last step is the best unless the user sets --epochs.
            patience=4 if has_epochs and not warm else None,
        )


class PaperPreset(DefaultPreset):
    """The paper's architecture and settings: appendix A, table 3 and section 5.1."""

    terms = TermSettings(
        max_words=30_000,
        max_phrase_length=1,
        lead_boost=0,
        stem_weight=0,
        max_topic_words=20_000,
        topic_word_min_documents=30,
        topic_word_max_share=0.85,
    )
    decoder = ProductDecoder
    prior = 0.02
    kl_weight = 2
    alignment_weight = 50
    margin = 0
    embedding_size = 300
    clustering_weight = 250
    init_from_data = one_vs_rest = ctm_reads_terms = False

    def encoder(self, rows: int, membership: Tensor) -> TermEncoder:
        tables = {"hidden": TermTable(rows, 512, initial_scale=0.01)}
        return TermEncoder(tables, *mlp_head([512], len(membership), 0.25), LogSoftplus())

    def encoder_axes(self, encoder: TermEncoder) -> Axes:
        return axes_of(encoder.head[2:], "encoder.head", "topics")

    def elbo_inputs(
        self, logits: Tensor, allowed: Tensor, counts: SparseRows
    ) -> tuple[Tensor, SparseRows, Tensor]:
        return logits.exp(), counts, logits.new_ones(())

    def schedule(self, dataset: Dataset, *, warm: bool, has_epochs: bool) -> Schedule:
        size = dataset.training_size
        steps = min(60 + size // 128, 200) if warm else 100 * math.ceil(size / 128)
        return Schedule(steps, 128, 1e-3, shape="constant", validations=100, patience=10)


PRESETS: dict[Preset, DefaultPreset] = {"default": DefaultPreset(), "paper": PaperPreset()}
