"""Compares the seeds with the corpus in embedding space: what they miss, and where they overlap."""

from itertools import combinations

import numpy as np
from scipy.special import expit

from topicserve_core.arrays import Floats
from topicserve_core.errors import quoted
from topicserve_trainer.dataset import Dataset
from topicserve_trainer.embeddings import embed_documents, unit_rows
from topicserve_trainer.s2vntm.supervision import Supervision

# An unseeded topic takes a document only by beating every guided topic by this much cosine, and
# by as much again if the document holds one of that topic's keywords.
_MARGIN = 0.2
_TRIES = 16
_ROUNDS = 8
_SEARCHED_DOCUMENTS = 15_000
_REDUNDANT_COSINE = 0.85


class SeedMap:
    """The supervision's documents as unit vectors, and the centre of each guided topic's."""

    def __init__(self, dataset: Dataset, supervision: Supervision, word_embeddings: Floats) -> None:
        self._dataset = dataset
        self._supervision = supervision
        self._words = word_embeddings
        features = dataset.features[supervision.rows][:, dataset.topic_words]
        self._documents = embed_documents(features, word_embeddings)
        self._centres = unit_rows(supervision.first_guess.T @ self._documents)

    def redundancy_warnings(self) -> list[str]:
        topics, cosines = self._dataset.topics, self._centres @ self._centres.T
        seeded = [number for number, topic in enumerate(topics) if topic.keywords]
        return [
            f"The keywords of {quoted(topics[a].name)} and {quoted(topics[b].name)} find much the "
            "same documents, so the two look redundant. Both are kept: merge them, or give each "
            "keywords of its own."
            for a, b in combinations(seeded, 2)
            if cosines[a, b] > _REDUNDANT_COSINE
        ]

    def missed_documents(self, random_seed: int) -> Floats:
        """[documents, topics]: how far each belongs to each unseeded topic; 0 for guided ones.

        Each such topic in turn takes the cluster that the topics before it cover worst.
        """
        supervision, documents = self._supervision, self._documents
        random = np.random.default_rng(random_seed)
        similarity = documents @ self._centres.T + _MARGIN * (1 + (supervision.first_guess > 0))
        bar = similarity[:, supervision.guided].max(axis=1).astype(np.float32)
        searched = slice(None, None, len(documents) // _SEARCHED_DOCUMENTS + 1)
        shares = np.zeros_like(supervision.first_guess)
        for topic in np.flatnonzero(~supervision.guided):
            starts = self._earlier_centre(topic)
            if starts is None:
                poorly_covered = np.argsort(bar)[: len(bar) // 4 + 1]
                starts = documents[random.choice(poorly_covered, _TRIES)]
            cosines = documents @ _best_centre(documents[searched], bar[searched], starts)
            taken = expit(50 * (cosines - bar))
            shares *= 1 - taken[:, None]
            shares[:, topic] = taken
            bar = np.maximum(bar, cosines)
        shares[supervision.labels.any(axis=1)] = 0
        return shares

    def _earlier_centre(self, topic: int) -> Floats | None:
        """Where the version before had this topic, so that it keeps its meaning."""
        column = {word: i for i, word in enumerate(self._dataset.topic_word_texts())}
        words = [column[word] for word, _ in self._dataset.topics[topic].words if word in column]
        if not words:
            return None
        affinity = self._documents @ self._words[words].sum(axis=0)
        nearest = np.argsort(-affinity)[: len(affinity) // 100 + 3]
        return unit_rows(self._documents[nearest].sum(axis=0, keepdims=True))


def _best_centre(documents: Floats, bar: Floats, centres: Floats) -> Floats:
    """Move each centre to the documents whose bar it clears, and keep the one that gains most."""
    for _ in range(_ROUNDS):
        taken = (centres @ documents.T > bar).astype(np.float32)
        centres = unit_rows(taken @ documents + 1e-3 * centres)
    best: Floats = centres[np.maximum(centres @ documents.T - bar, 0).sum(axis=1).argmax()]
    return best
