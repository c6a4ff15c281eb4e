"""Direct examples for the encoder: this input belongs to these topics.

They make a fine-tune's edits take hold in any model: fresh corrections, the documents of merged
topics and, for a model with no keyword loss of its own, keywords.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from topicserve_core.arrays import Ints, Mask
from topicserve_core.manifest import labels_of
from topicserve_trainer.batches import SparseRows
from topicserve_trainer.dataset import Dataset, indicator
from topicserve_trainer.encoder import TermEncoder
from topicserve_trainer.keywords import match_keywords

_BATCH_SIZE = 64
_MARGIN = 4.0
# A keyword must decide a text in which it has this value, which is that of a telling word.
_KEYWORD_VALUE = 0.5
# An added topic claims the documents that hold its keywords until it has this many of its own.
_ENOUGH_DOCUMENTS = 20


@dataclass(frozen=True)
class Hints:
    """What a fine-tune knows of its documents, by row."""

    fresh: Sequence[int] = ()
    # The position of the topic that a document must go to.
    pinned: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _Examples:
    features: csr_array  # [examples, terms]
    topics: Mask  # [examples, topics]


class Guidance:
    def __init__(self, dataset: Dataset, groups: Sequence[_Examples], random_seed: int) -> None:
        self._groups = [(g.features @ dataset.term_rows, g.topics) for g in groups if len(g.topics)]
        self._random = np.random.default_rng(random_seed)

    def losses(self, encoder: TermEncoder, device: torch.device) -> list[Tensor]:
        """One for each group of examples, on a sample of it."""
        encoder.eval()  # These are no sample of the corpus, so batch normalisation must not learn.
        losses = []
        for inputs, topics in self._groups:
            rows = self._random.choice(len(topics), min(len(topics), _BATCH_SIZE), replace=False)
            wanted = torch.as_tensor(topics[rows], device=device)
            logits = encoder(SparseRows(inputs[rows], device)) - _MARGIN * wanted
            mass = logits.log_softmax(dim=1).masked_fill(~wanted, -torch.inf).logsumexp(dim=1)
            losses.append(-mass.sum() / max(len(rows), _BATCH_SIZE // 8))
        encoder.train()
        return losses


def guide(
    dataset: Dataset, hints: Hints, *, by_keywords: bool, random_seed: int
) -> tuple[Dataset, Guidance, list[str]]:
    """The dataset with pinned documents labelled to match, the examples, and any warnings."""
    labels = labels_of(dataset.topics)
    allowed = dataset.label_topics()
    pinned = np.full(len(dataset.documents), -1)
    pinned[list(hints.pinned)] = list(hints.pinned.values())
    groups, warnings = [], []
    if by_keywords and any(t.keywords or t.banned_keywords for t in dataset.topics):
        terms, warnings = match_keywords(dataset.topics, dataset.keyword_terms, dataset.analyzer)
        keywords = [np.array(own.forms, int) for own in terms]
        banned = [np.array(own.banned, int) for own in terms]
        groups.append(_keyword_examples(dataset, keywords, banned))
        claimed = _claimed(dataset, allowed, keywords, banned)
        pinned = np.where(pinned < 0, claimed, pinned)
    is_labelled = allowed.any(axis=1)
    pinned[[row for row in dataset.corrections if is_labelled[row]]] = -1

    rows = dataset.training[pinned[dataset.training] >= 0]
    one_topic = np.eye(len(dataset.topics), dtype=bool)
    groups.append(_Examples(dataset.features[rows], one_topic[pinned[rows]]))
    fresh = np.intersect1d(hints.fresh, dataset.training).astype(int)
    fresh = fresh[is_labelled[fresh]]
    groups.append(_Examples(dataset.features[fresh], allowed[fresh]))

    moved = np.flatnonzero(pinned >= 0)
    if len(moved := moved[~allowed[moved, pinned[moved]]]):
        names = [document.labels for document in dataset.documents]
        for row in moved:
            # A held-out document is only ever scored against a label that the user gave it.
            label = None if dataset.documents[row].held_out else dataset.topics[pinned[row]].label
            names[row] = (label,) if label else ()
        dataset = replace(dataset, labels=indicator(names, labels))
    return dataset, Guidance(dataset, groups, random_seed), warnings


def _keyword_examples(
    dataset: Dataset, keywords: Sequence[Ints], banned: Sequence[Ints]
) -> _Examples:
    """Each keyword as a text of its own. A banned one may go to any other topic."""
    terms = np.unique(np.concatenate([*keywords, *banned]))
    wanted = np.column_stack([np.isin(terms, ids) for ids in keywords])
    unwanted = np.column_stack([np.isin(terms, ids) for ids in banned])
    topics = (wanted | ~wanted.any(axis=1, keepdims=True)) & ~unwanted
    usable = topics.any(axis=1)
    return _Examples(dataset.lone_terms(terms[usable], _KEYWORD_VALUE), topics[usable])


def _claimed(
    dataset: Dataset, allowed: Mask, keywords: Sequence[Ints], banned: Sequence[Ints]
) -> Ints:
    """The one topic whose keywords each document holds, where its labels allow; or else -1."""

    def holding(groups: Sequence[Ints]) -> Mask:
        return np.column_stack([dataset.features[:, ids].sum(axis=1) > 0 for ids in groups])

    is_starting = [topic.added for topic in dataset.topics] & (allowed.sum(0) < _ENOUGH_DOCUMENTS)
    may_claim = allowed | ~allowed.any(axis=1, keepdims=True) | is_starting
    claims = holding(keywords) & ~holding(banned) & may_claim
    # A new topic is carved out of the old ones, so its claim comes first.
    claims &= is_starting | ~(claims & is_starting).any(axis=1, keepdims=True)
    return np.where(claims.sum(axis=1) == 1, claims.argmax(axis=1), -1)
