"""Weak labels: what seed keywords and labels say of each document, before any training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from topicserve_core.errors import InvalidInput
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_trainer.data.dataset import Dataset

# More documents than this do not improve the initialization. The encoder still trains on all.
_MAX_DOCUMENTS = 60_000
# Labelled documents count as this share of the corpus, but none as more than 8 documents.
_LABELLED_SHARE = 0.1
_MAX_WEIGHT = 8.0
_FALLBACK_WORDS = 10


@dataclass(frozen=True)
class WeakLabels:
    """Its documents are these `rows` of the dataset."""

    rows: Ints
    # [topics]: those with a label or keywords. The unseeded ones find what these miss.
    seeded: Mask
    # [seeds]: pairs of a seed term, which is one form of a keyword, and its topic.
    seed_terms: Ints
    seed_topics: Ints
    # [documents, topics]: the topics of a document's labels; all false if it has none.
    labels: Mask
    # [documents]: sample weights.
    weights: Floats
    # [documents, topics]: from labels, or else keywords. A row sums to 1, or to 0 with neither.
    shares: Floats

    @classmethod
    def of(cls, dataset: Dataset, random_seed: int) -> Self:
        rows = dataset.training
        if len(rows) > _MAX_DOCUMENTS:
            keys = np.random.default_rng(random_seed).random(len(rows))
            keys -= (dataset.labels[rows].sum(axis=1) > 0) + np.isin(rows, dataset.corrections) * 1
            rows = np.sort(rows[np.argsort(keys)[:_MAX_DOCUMENTS]])
        labels = dataset.label_topics()[rows]
        labelled = np.asarray(labels.any(axis=1))
        seeded = np.asarray(labels.any(axis=0))
        seeds = _seed_terms(dataset, seeded)
        seed_terms, seed_topics = np.array(seeds, int).reshape(-1, 2).T
        seeded[seed_topics] = True
        if not seeded.any():
            raise InvalidInput(
                "S2vNTM needs keywords or labels. Give --seeds a file, or use --model fantom.",
                field="keywords",
            )

        topics = np.eye(len(seeded), dtype=np.float32)[seed_topics]
        shares = (dataset.features[rows][:, seed_terms] @ topics) ** 2
        shares[labelled] = labels[labelled]
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-12)
        weight = np.clip(_LABELLED_SHARE * len(rows) / max(labelled.sum(), 1), 1, _MAX_WEIGHT)
        weights = np.where(labelled, weight, 1).astype(np.float32)
        return cls(rows, seeded, seed_terms, seed_topics, labels, weights, shares)


def _seed_terms(dataset: Dataset, has_documents: Mask) -> list[tuple[int, int]]:
    seeds = []
    for number, (topic, own) in enumerate(zip(dataset.topics, dataset.topic_terms, strict=True)):
        found = own.forms
        if not found and topic.label is not None and not has_documents[number]:
            # Its keywords are gone, so its top words from the previous version stand in.
            vocabulary = dataset.vocabulary
            words = (vocabulary.find(vocabulary.words_of(word)) for word, _ in topic.words)
            found = [t for t in words if t in dataset.topic_words and t not in own.banned]
            del found[_FALLBACK_WORDS:]
        seeds += [(term, number) for term in found]
    return seeds
