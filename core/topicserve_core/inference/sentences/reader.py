"""Adds a text's sentence vector to its terms, in training and in serving alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from topicserve_core.analysis.vocabulary import Features, Vocabulary
from topicserve_core.inference.sentences.encoder import SentenceEncoder
from topicserve_core.io.arrays import Floats, Ints, read_arrays, write_arrays

_SCALING_FILE = "sentence_scaling.safetensors"


@dataclass(frozen=True)
class SentenceReader:
    """The topic encoder takes a vector's dimensions as more terms, numbered on from the last.

    Vectors are centred and scaled first, since some encoders put all texts close together.
    """

    encoder: SentenceEncoder
    vocabulary: Vocabulary
    centre: Floats
    scale: float

    def extend(self, features: Features, vectors: Floats, weights: Floats | float = 1) -> Features:
        """vectors: [documents, dimensions]; weights: [documents, 1]"""
        documents, dimensions = vectors.shape
        ends = features.offsets[1:].repeat(dimensions)
        values = (vectors - self.centre) * self.scale * weights
        columns = np.tile(len(self.vocabulary) + np.arange(dimensions), documents)
        return Features(
            np.insert(features.values, ends, values.ravel()),
            np.insert(features.term_ids, ends, columns),
            features.offsets + dimensions * np.arange(documents + 1),
        )

    def lone_terms(self, term_ids: Ints, values: Floats) -> Features:
        """Each term as a text of its own, with its vector weighted as the term is."""
        vectors = self.encoder.embed([self.vocabulary.term(term) for term in term_ids.tolist()])
        terms = Features(values, term_ids, np.arange(len(term_ids) + 1))
        return self.extend(terms, vectors, values[:, None])

    def save(self, folder: Path) -> None:
        self.encoder.copy_to(folder)
        write_arrays(folder / _SCALING_FILE, {"centre": self.centre, "scale": np.array(self.scale)})

    @classmethod
    def load(cls, folder: Path, encoder: SentenceEncoder, vocabulary: Vocabulary) -> Self:
        arrays = read_arrays(folder / _SCALING_FILE)
        return cls(encoder, vocabulary, arrays["centre"], float(arrays["scale"]))
