"""What keywords and labels say about each training document, before any learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from topicserve_core.errors import InvalidInput
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.keywords import TopicTerms

# More documents than this teach the start nothing new. The encoder still trains on all.
_MAX_DOCUMENTS = 60_000
# Labelled documents count as this share of the corpus, but none as more than 8 documents.
_LABELLED_SHARE = 0.1
_MAX_WEIGHT = 8.0
_STAND_IN_WORDS = 10


@dataclass(frozen=True)
class Supervision:
    """Its documents are the dataset's `rows`. A *cue* is one term that points to one topic."""

    rows: Ints
    # [topics]: those with a label or keywords. The others are left to find what these miss.
    guided: Mask
    # [cues]
    cue_terms: Ints
    cue_topics: Ints
    # [documents, topics]: the topics of a document's labels; all false if it has none.
    labels: Mask
    # [documents]: how many documents each counts as.
    weights: Floats
    # [documents, topics]: labels, or else keywords. A row sums to 1, or to 0 if it has neither.
    first_guess: Floats

    @classmethod
    def of(cls, dataset: Dataset, terms: Sequence[TopicTerms], random_seed: int) -> Self:
        rows = dataset.training
        if len(rows) > _MAX_DOCUMENTS:
            keys = np.random.default_rng(random_seed).random(len(rows))
            keys -= (dataset.labels[rows].sum(axis=1) > 0) + np.isin(rows, dataset.corrections) * 1
            rows = np.sort(rows[np.argsort(keys)[:_MAX_DOCUMENTS]])
        labels = dataset.label_topics()[rows]
        labelled = np.asarray(labels.any(axis=1))
        guided = np.asarray(labels.any(axis=0))
        cues = _cues(dataset, terms, guided)
        cue_terms, cue_topics = np.array(cues, int).reshape(-1, 2).T
        guided[cue_topics] = True
        if not guided.any():
            raise InvalidInput(
                "S2vNTM needs keywords or labels. Give --seeds a file, or use --model fantom.",
                field="keywords",
            )

        topics = np.eye(len(guided), dtype=np.float32)[cue_topics]
        guess = (dataset.features[rows][:, cue_terms] @ topics) ** 2
        guess[labelled] = labels[labelled]
        guess /= np.maximum(guess.sum(axis=1, keepdims=True), 1e-12)
        weight = np.clip(_LABELLED_SHARE * len(rows) / max(labelled.sum(), 1), 1, _MAX_WEIGHT)
        weights = np.where(labelled, weight, 1).astype(np.float32)
        return cls(rows, guided, cue_terms, cue_topics, labels, weights, guess)


def _cues(dataset: Dataset, terms: Sequence[TopicTerms], taught: Mask) -> list[tuple[int, int]]:
    cues = []
    for number, (topic, own) in enumerate(zip(dataset.topics, terms, strict=True)):
        found = own.forms
        if not found and topic.label is not None and not taught[number]:
            # It has lost its keywords, and so goes by the words that it had.
            vocabulary = dataset.vocabulary
            words = (vocabulary.find(vocabulary.words_of(word)) for word, _ in topic.words)
            found = [t for t in words if t in dataset.topic_words and t not in own.banned]
            del found[_STAND_IN_WORDS:]
        cues += [(term, number) for term in found]
    return cues
