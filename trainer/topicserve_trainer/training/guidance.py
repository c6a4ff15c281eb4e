"""Losses that make a fine-tune's edits take hold in a few steps, for any model.

Margin losses send keywords and documents to their topics. On their own they would draw every
document there, so a distillation loss keeps the rest of the corpus where the parent had it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from topicserve_core.inference.scoring import topic_classes
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.manifest import NEW_TOPIC, labels_of
from topicserve_trainer.data.corpus import indicator
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.keywords import keyword_terms
from topicserve_trainer.nn.encoder import TermEncoder
from topicserve_trainer.nn.losses import margin_loss
from topicserve_trainer.nn.sparse import SparseRows
from topicserve_trainer.training.plan import FineTuneTargets

_BATCH_SIZE = 64
_MARGIN = 4.0
_DISTILLATION_BATCH_SIZE = 256
_DISTILLATION_WEIGHT = 8.0
# A keyword must decide a text in which it has this value, a distinctive word's TF-IDF.
_KEYWORD_VALUE = 0.5
# An added topic claims the documents that hold its keywords until it has this many of its own.
_ENOUGH_DOCUMENTS = 20


@dataclass(frozen=True)
class _Examples:
    """Each input must go to one of its topics, by a margin."""

    inputs: csr_array  # [examples, table rows]
    topics: Mask | Floats  # [examples, topics]
    batch_size: int = _BATCH_SIZE

    def loss(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return margin_loss(logits, wanted, _MARGIN).sum() / max(len(logits), _BATCH_SIZE // 8)


class _Distillation(_Examples):
    """Each input must keep its topic weights. `Guidance.distil_from` fills in the unmerged ones."""

    def loss(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return _DISTILLATION_WEIGHT * torch.nn.functional.cross_entropy(logits, wanted)


class Guidance:
    def __init__(
        self, sets: Sequence[_Examples], members: Mask, unlearnt_rows: Ints, random_seed: int
    ) -> None:
        # [documents, topics]: the documents of each topic that is new or has taken in another.
        self.members = members
        self._sets = [examples for examples in sets if len(examples.topics)]
        self.unlearnt_rows = torch.as_tensor(unlearnt_rows, dtype=torch.int64)
        self.random = np.random.default_rng(random_seed)

    @torch.no_grad()
    def distil_from(self, encoder: TermEncoder, is_new: Mask) -> None:
        """Take the targets from the parent's encoder, over the topics that are not new."""
        for examples in self._sets:
            if isinstance(examples, _Distillation):
                logits = encoder.eval()(SparseRows(examples.inputs, torch.device("cpu")))
                weights = logits.masked_fill(torch.as_tensor(is_new), -torch.inf).softmax(dim=1)
                unmerged = ~examples.topics.any(axis=1)
                examples.topics[unmerged] = weights.numpy()[unmerged]

    def losses(self, encoder: TermEncoder, device: torch.device) -> list[Tensor]:
        """One for each set of examples, on a sample of it."""
        encoder.eval()  # Batch normalisation must not learn from these untypical inputs.
        losses = []
        for examples in self._sets:
            size = len(examples.topics)
            rows = self.random.choice(size, min(size, examples.batch_size), replace=False)
            logits = encoder(SparseRows(examples.inputs[rows], device))
            losses.append(
                examples.loss(logits, torch.as_tensor(examples.topics[rows], device=device))
            )
        encoder.train()
        return losses


def guide(
    dataset: Dataset, targets: FineTuneTargets, *, by_keywords: bool, random_seed: int
) -> tuple[Dataset, Guidance]:
    """The dataset with moved documents labelled to match, and the losses.

    `by_keywords` is for a model with no keyword loss of its own. The others need one from here
    only where labels would outweigh theirs.
    """
    allowed = dataset.label_topics()
    is_labelled = np.asarray(allowed.any(axis=1))
    is_training = np.isin(np.arange(len(allowed)), dataset.training)

    def inputs(rows: Ints | Mask) -> csr_array:
        return dataset.features[rows] @ dataset.term_rows

    sets: list[_Examples] = []
    claimed = np.zeros_like(allowed)
    edited = any(topic.keyword_edits for topic in dataset.topics)
    if any(t.keywords or t.banned_keywords for t in dataset.topics) and (
        by_keywords or (edited and is_labelled.mean() > 0.5)
    ):
        terms = dataset.topic_terms
        keywords = [np.array(own.forms, int) for own in terms]
        banned = [np.array(own.banned, int) for own in terms]
        sets.append(_keyword_examples(dataset, keywords, banned))
        claimed = _keyword_matches(dataset, allowed, keywords, banned)
    merged = np.zeros_like(allowed)
    merged[list(targets.merged), list(targets.merged.values())] = True
    corrected = dataset.corrections[is_labelled[dataset.corrections]]
    claimed[corrected] = merged[corrected] = False
    is_claimed = np.asarray(claimed.any(axis=1))
    # A document that already has the label needs no example, and would bias the others.
    rows: Ints = np.flatnonzero(is_training & (claimed & ~allowed).any(axis=1))
    sets.append(_Examples(inputs(rows), claimed[rows]))
    is_new = np.array([topic.id == NEW_TOPIC for topic in dataset.topics])
    taught = np.intersect1d(np.array(targets.sent, int), corrected)
    # A new label starts from nothing, and its few documents would be lost among the rest.
    rows = taught[(allowed[taught] & is_new).any(axis=1)]
    sets.append(_Examples(inputs(rows), allowed[rows]))

    unlearnt = [
        t
        for terms in keyword_terms(targets.removed_keywords, dataset.analyzer).values()
        for t in terms
    ]
    is_free = is_training & ~is_claimed & ~_contains(dataset, np.array(unlearnt, int))
    is_free[np.array(targets.sent, int)] = False
    if targets.distilled:
        rows = np.intersect1d(targets.distilled, np.flatnonzero(is_free))
        sets.append(
            _Distillation(inputs(rows), merged[rows].astype(np.float32), _DISTILLATION_BATCH_SIZE)
        )
    elif by_keywords and (others := _general_topics(dataset)) is not None:
        rows = np.flatnonzero(is_free & ~is_labelled)
        sets.append(
            _Examples(inputs(rows), np.tile(others, (len(rows), 1)), _DISTILLATION_BATCH_SIZE)
        )

    moved = np.where(is_claimed[:, None], claimed, merged)
    members = (((allowed | claimed) & is_new) | merged) & is_training[:, None]
    guidance = Guidance(sets, members, dataset.term_rows[unlearnt].indices, random_seed)
    return _relabelled(dataset, allowed, moved), guidance


def _general_topics(dataset: Dataset) -> Mask | None:
    """All but the niche topics: added ones, and a model's only label. None if there is no split.

    With no parent to distil from, unmatched documents are sent to these.
    """
    sole_label = len(labels_of(dataset.topics)) == 1
    niche = np.array([t.added or (sole_label and t.label is not None) for t in dataset.topics])
    return ~niche if niche.any() and not niche.all() else None


def _relabelled(dataset: Dataset, allowed: Mask, moved: Mask) -> Dataset:
    rows = np.flatnonzero(moved.any(axis=1) & ~(moved & allowed).any(axis=1))
    if not len(rows := np.intersect1d(rows, dataset.training)):
        return dataset
    names = [document.labels for document in dataset.documents]
    for row, topic in zip(rows.tolist(), moved[rows].argmax(axis=1).tolist(), strict=True):
        label = dataset.topics[topic].label
        names[row] = (label,) if label else ()
    return replace(dataset, labels=indicator(names, labels_of(dataset.topics)))


def _keyword_examples(
    dataset: Dataset, keywords: Sequence[Ints], banned: Sequence[Ints]
) -> _Examples:
    """Each keyword as a text of its own. A banned one may go to any other topic."""
    terms = np.unique(np.concatenate([*keywords, *banned]))
    wanted = np.column_stack([np.isin(terms, ids) for ids in keywords])
    unwanted = np.column_stack([np.isin(terms, ids) for ids in banned])
    topics = (wanted | ~wanted.any(axis=1, keepdims=True)) & ~unwanted
    usable = topics.any(axis=1)
    features = dataset.lone_terms(terms[usable], _KEYWORD_VALUE)
    return _Examples(features @ dataset.term_rows, topics[usable])


def _keyword_matches(
    dataset: Dataset, allowed: Mask, keywords: Sequence[Ints], banned: Sequence[Ints]
) -> Mask:
    """[documents, topics]: the topics whose keywords each holds, where its labels allow.

    A document that matches several labels goes to none.
    """
    wanted, unwanted = (
        np.column_stack([_contains(dataset, ids) for ids in groups])
        for groups in (keywords, banned)
    )
    is_young = [topic.added for topic in dataset.topics] & (allowed.sum(0) < _ENOUGH_DOCUMENTS)
    may_claim = allowed | ~allowed.any(axis=1, keepdims=True) | is_young
    claims: Mask = wanted & ~unwanted & may_claim
    # A new topic is carved out of the old ones, so its claim comes first.
    claims &= is_young | ~(claims & is_young).any(axis=1, keepdims=True)
    groups = topic_classes(dataset.topics)
    rivals = claims & (groups != groups[claims.argmax(axis=1), None])
    claims[rivals.any(axis=1)] = False
    return claims


def _contains(dataset: Dataset, term_ids: Ints) -> Mask:
    """The documents that hold any of these terms."""
    if not len(term_ids):
        return np.zeros(len(dataset.documents), bool)
    return np.asarray(dataset.features[:, term_ids].sum(axis=1) > 0)
