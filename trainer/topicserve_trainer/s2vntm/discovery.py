"""Compares the seeds with the corpus in embedding space: what they miss, and where they overlap."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from topicserve_core.errors import quoted
from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.embeddings import embed_documents, unit_rows
from topicserve_trainer.s2vntm.supervision import Supervision

# An unseeded topic takes a document only by beating every guided topic by this much cosine, and
# by as much again if the document holds one of that topic's keywords.
_MARGIN = 0.2
_TRIES = 16
_ROUNDS = 8
_SEARCHED_DOCUMENTS = 15_000
_MIN_DOCUMENTS = 4
# A cluster is foreign if no guided topic's centre is nearer than this: 0 is the corpus's average.
_FOREIGN_COSINE = 0.02
_CLUSTERS = 30
# Under this share, foreign clusters are more often odd corners of the guided topics.
_FOREIGN_SHARE = 0.1
_REDUNDANT_COSINE = 0.8


class SeedMap:
    """The supervision's documents as unit vectors, and the centre of each guided topic's."""

    def __init__(self, dataset: Dataset, supervision: Supervision, word_embeddings: Floats) -> None:
        self._dataset = dataset
        self._supervision = supervision
        self._words = word_embeddings
        features = dataset.features[supervision.rows][:, dataset.topic_words]
        self._documents = embed_documents(features, word_embeddings)
        self._centres = unit_rows(supervision.first_guess.T @ self._documents)
        self.warnings = [*self._redundant_groups(), *self._outvoted_groups()]

    def _redundant_groups(self) -> list[str]:
        topics = self._dataset.topics
        seeded = np.flatnonzero([bool(topic.keywords) for topic in topics])
        centres = self._centres[seeded]
        count, sets = connected_components(centres @ centres.T > _REDUNDANT_COSINE)
        names = ([quoted(topics[t].name) for t in seeded[sets == n]] for n in range(count))
        return [
            f"The keywords of {', '.join(others)} and {last} find much the same documents, so the "
            "groups look redundant. Each is kept: merge them, or give each keywords of its own."
            for *others, last in names
            if others
        ]

    def _outvoted_groups(self) -> list[str]:
        """Labels outrank a seeds file, so a group that misspells a label is left with nothing."""
        topics, supervision = self._dataset.topics, self._supervision
        warnings = []
        for number in np.flatnonzero(~supervision.first_guess.any(axis=0)):
            cues = supervision.cue_terms[supervision.cue_topics == number]
            if not len(cues) or topics[number].added:
                continue
            votes = self._dataset.features[:, cues].sum(axis=1)[supervision.rows]
            rival = topics[(votes @ supervision.labels).argmax()].label
            warnings.append(
                f"{quoted(topics[number].name)} has no documents: all that hold its keywords have "
                f"other labels, most often {quoted(rival or '')}. Name it after that label, or "
                "pass --ignore-labels."
            )
        return warnings

    def missed_documents(self, random_seed: int) -> Floats:
        """[documents, topics]: how far each belongs to each unseeded topic; 0 for guided ones.

        Each such topic in turn takes the cluster that the topics before it cover worst. If much
        is left that is unlike every guided topic, the last takes that too.
        """
        supervision, documents = self._supervision, self._documents
        random = np.random.default_rng(random_seed)
        similarity = documents @ self._centres.T + _MARGIN * (1 + (supervision.first_guess > 0))
        bar = similarity[:, supervision.guided].max(axis=1).astype(np.float32)
        searched = slice(None, None, len(documents) // _SEARCHED_DOCUMENTS + 1)
        shares = np.zeros_like(supervision.first_guess)
        unseeded, labelled = np.flatnonzero(~supervision.guided), supervision.labels.any(axis=1)
        for topic in unseeded.tolist():
            starts = self._earlier_centre(topic)
            if starts is None:
                poorly_covered = np.argsort(bar)[: len(bar) // 4 + 1]
                starts = documents[random.choice(poorly_covered, _TRIES)]
            cosines = documents @ _best_centre(documents[searched], bar[searched], starts)
            taken = expit(50 * (cosines - bar))
            if taken.sum() < _MIN_DOCUMENTS:
                continue
            shares *= 1 - taken[:, None]
            shares[:, topic] = taken
            bar = np.maximum(bar, cosines)
        shares[labelled] = 0
        rest = (1 - shares.sum(axis=1)) * self._foreign(searched, random)
        if len(unseeded) and rest.mean() > _FOREIGN_SHARE:
            shares[:, unseeded[-1]] += rest
            self.warnings.append(
                f"About {shares.sum(axis=1).mean():.0%} of the documents are unlike every topic "
                "that has keywords, and get no label. Add topics for them, or raise "
                "--unlabelled-topics to see what they are about."
            )
        return shares

    def _foreign(self, searched: slice, random: np.random.Generator) -> Mask:
        """Documents with no keyword or label, in clusters that are unlike every guided topic."""
        documents = self._documents[searched]
        count = min(_CLUSTERS, len(documents) // (3 * _MIN_DOCUMENTS) + 1)
        centres = random.choice(documents, count, replace=False)
        for _ in range(_ROUNDS):
            members = np.eye(count, dtype=np.float32)[(documents @ centres.T).argmax(axis=1)]
            centres = unit_rows(members.T @ documents)
        nearness = (centres @ self._centres[self._supervision.guided].T).max(axis=1)
        foreign: Mask = (nearness < _FOREIGN_COSINE)[(self._documents @ centres.T).argmax(axis=1)]
        return foreign & ~self._supervision.first_guess.any(axis=1) & (count > 1)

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
