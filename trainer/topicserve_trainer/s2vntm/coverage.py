"""How the seeds cover the corpus in embedding space: what they miss, and where they overlap."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from topicserve_core.errors import quoted
from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.embeddings import embed_documents, unit_rows, word_features
from topicserve_trainer.nn.kmeans import spherical_kmeans
from topicserve_trainer.s2vntm.weak_labels import WeakLabels

# An unseeded topic takes a document only by beating every seeded topic by this much cosine, and
# by as much again if the document holds one of that topic's keywords.
_MARGIN = 0.2
_RESTARTS = 16
_ROUNDS = 8
_MAX_SAMPLED_DOCUMENTS = 15_000
_MIN_DOCUMENTS = 4
# A cluster is an outlier if no seeded topic's centre is this near. The corpus's average is 0.
_OUTLIER_COSINE = 0.02
_CLUSTERS = 30
# Under this share, outlying clusters are usually just unusual parts of seeded topics.
_MIN_OUTLIER_SHARE = 0.1
_REDUNDANT_COSINE = 0.8


class SeedCoverage:
    """The weak labels' documents as unit vectors, and the centroid of each seeded topic."""

    def __init__(self, dataset: Dataset, weak: WeakLabels, word_embeddings: Floats) -> None:
        self._dataset = dataset
        self._weak = weak
        self._words = word_embeddings
        self._documents = embed_documents(word_features(dataset, weak.rows), word_embeddings)
        self._centres = unit_rows(weak.shares.T @ self._documents)
        self.warnings = [*self._redundant_groups(), *self._empty_groups()]

    def _redundant_groups(self) -> list[str]:
        topics = self._dataset.topics
        groups = np.flatnonzero([bool(topic.keywords) for topic in topics])
        centres = self._centres[groups]
        count, sets = connected_components(centres @ centres.T > _REDUNDANT_COSINE)
        names = ([quoted(topics[t].name) for t in groups[sets == n]] for n in range(count))
        return [
            f"The keywords of {', '.join(others)} and {last} find much the same documents, so the "
            "groups look redundant. Each is kept: merge them, or give each keywords of its own."
            for *others, last in names
            if others
        ]

    def _empty_groups(self) -> list[str]:
        """Labels outrank a seeds file, so a group that misspells a label gets no documents."""
        topics, weak = self._dataset.topics, self._weak
        warnings = []
        for number in np.flatnonzero(~weak.shares.any(axis=0)):
            seeds = weak.seed_terms[weak.seed_topics == number]
            if not len(seeds) or topics[number].added:
                continue
            votes = self._dataset.features[:, seeds].sum(axis=1)[weak.rows]
            commonest = topics[(votes @ weak.labels).argmax()].label
            warnings.append(
                f"{quoted(topics[number].name)} has no documents: all that hold its keywords have "
                f"other labels, most often {quoted(commonest or '')}. Name it after that label, or "
                "pass --ignore-labels."
            )
        return warnings

    def unseeded_shares(self, random_seed: int) -> Floats:
        """[documents, topics]: how far each belongs to each unseeded topic; 0 for seeded ones.

        Greedily, each such topic takes the cluster that the topics before it cover worst. If much
        is left that is unlike every seeded topic, the last takes that too.
        """
        weak, documents = self._weak, self._documents
        random = np.random.default_rng(random_seed)
        similarity = documents @ self._centres.T + _MARGIN * (1 + (weak.shares > 0))
        threshold = similarity[:, weak.seeded].max(axis=1).astype(np.float32)
        sample = slice(None, None, len(documents) // _MAX_SAMPLED_DOCUMENTS + 1)
        shares = np.zeros_like(weak.shares)
        unseeded, labelled = np.flatnonzero(~weak.seeded), weak.labels.any(axis=1)
        for topic in unseeded.tolist():
            candidates = self._previous_centre(topic)
            if candidates is None:
                poorly_covered = np.argsort(threshold)[: len(threshold) // 4 + 1]
                candidates = documents[random.choice(poorly_covered, _RESTARTS)]
            cosines = documents @ _best_centre(documents[sample], threshold[sample], candidates)
            taken = expit(50 * (cosines - threshold))
            if taken.sum() < _MIN_DOCUMENTS:
                continue
            shares *= 1 - taken[:, None]
            shares[:, topic] = taken
            threshold = np.maximum(threshold, cosines)
        shares[labelled] = 0
        rest = (1 - shares.sum(axis=1)) * self._outliers(sample, random)
        if len(unseeded) and rest.mean() > _MIN_OUTLIER_SHARE:
            shares[:, unseeded[-1]] += rest
            self.warnings.append(
                f"About {shares.sum(axis=1).mean():.0%} of the documents are unlike every topic "
                "that has keywords, and get no label. Add topics for them, or raise "
                "--unlabelled-topics to see what they are about."
            )
        return shares

    def _outliers(self, sample: slice, random: np.random.Generator) -> Mask:
        """Documents with no keyword or label, in clusters that are unlike every seeded topic."""
        documents = self._documents[sample]
        count = min(_CLUSTERS, len(documents) // (3 * _MIN_DOCUMENTS) + 1)
        centres = random.choice(documents, count, replace=False)
        one_hot = np.eye(count, dtype=np.float32)
        centres = spherical_kmeans(documents, centres, lambda c: one_hot[c.argmax(axis=1)], _ROUNDS)
        nearness = (centres @ self._centres[self._weak.seeded].T).max(axis=1)
        outlying: Mask = (nearness < _OUTLIER_COSINE)[(self._documents @ centres.T).argmax(axis=1)]
        return outlying & ~self._weak.shares.any(axis=1) & (count > 1)

    def _previous_centre(self, topic: int) -> Floats | None:
        """The topic's centre in the previous version, so that it keeps its meaning."""
        column = {word: i for i, word in enumerate(self._dataset.topic_word_texts())}
        words = [column[word] for word, _ in self._dataset.topics[topic].words if word in column]
        if not words:
            return None
        affinity = self._documents @ self._words[words].sum(axis=0)
        nearest = np.argsort(-affinity)[: len(affinity) // 100 + 3]
        return unit_rows(self._documents[nearest].sum(axis=0, keepdims=True))


def _best_centre(documents: Floats, threshold: Floats, centres: Floats) -> Floats:
    """Move each centre to the documents whose threshold it passes, and keep the best centre."""

    def assign(cosines: Floats) -> Floats:
        return (cosines > threshold[:, None]).astype(np.float32)

    centres = spherical_kmeans(documents, centres, assign, _ROUNDS, inertia=1e-3)
    best: Floats = centres[np.maximum(centres @ documents.T - threshold, 0).sum(axis=1).argmax()]
    return best
