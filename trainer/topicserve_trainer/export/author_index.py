"""Writes the author index of a trained model."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.analysis.vocabulary import Features
from topicserve_core.authors.build import write_author_index
from topicserve_core.inference.runtime import OnnxEncoder
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.io.arrays import Floats, Spill
from topicserve_core.manifest import ModelInfo
from topicserve_trainer.data.dataset import Dataset

_Block = TypeVar("_Block")
_SCORED_AT_ONCE = 8_192


def index_authors(
    info: ModelInfo, dataset: Dataset, logits: Floats, encoder: OnnxEncoder, bundle: Path
) -> int:
    """Over the whole corpus, of which `logits` has the first shard. Returns how many there are."""
    corpus, scorer = dataset.corpus, TopicScorer.of(info)
    if not corpus.has_authors:
        return 0
    size = len(corpus.documents)
    with closing(Spill(bundle, np.float32, (len(info.topics),))) as topics:
        for start in range(0, size, _SCORED_AT_ONCE):
            rows = np.arange(start, min(start + _SCORED_AT_ONCE, size))
            if len(corpus.shards) == 1:
                found, labels = logits[rows], dataset.labels[rows]
            else:
                found = encoder.topic_logits(Features.of(dataset.read_features(rows)))
                labels = corpus.labels[rows]
            topics.append(_within_labels(scorer(found)[0], labels, dataset))
        return write_author_index(
            bundle,
            corpus.documents,
            counts=_Rows(
                (size, len(dataset.vocabulary)), lambda a, b: corpus.terms.counts(np.arange(a, b))
            ),
            topics=_Rows(topics.shape, topics.read),
            word_count=len(dataset.vocabulary.words),
            describable=dataset.readable & dataset.public,
            weighed_documents=corpus.analysis.source.whole_size,
            keep_rare_words=bool(info.settings["keep_documents"]),
        )


@dataclass(frozen=True)
class _Rows(Generic[_Block]):
    shape: tuple[int, ...]
    read: Callable[[int, int], _Block]

    def __getitem__(self, rows: slice) -> _Block:
        return self.read(*rows.indices(self.shape[0])[:2])


def _within_labels(weights: Floats, labels: csr_array, dataset: Dataset) -> Floats:
    """Topic weights given each document's own labels, which outrank the model's guess at them."""
    allowed = dataset.label_topics(labels)
    allowed[~allowed.any(axis=1)] = True
    allowed[:, [topic.label is None for topic in dataset.topics]] = True
    kept: Floats = weights * allowed
    kept /= kept.sum(axis=1, keepdims=True)
    return kept
