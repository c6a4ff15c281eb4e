"""ETM's initial word vectors: read from a GloVe-format file, or trained on the corpus."""

from pathlib import Path

import numpy as np

from topicserve_core.errors import InvalidInput
from topicserve_core.io.arrays import Floats
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.embeddings import train_embeddings, unit_rows, word_features

_FORMAT = "Each line should be a word and then its numbers, with spaces between."


def initial_word_vectors(dataset: Dataset, settings: TrainSettings, size: int) -> Floats:
    """[topic words, size], of unit length; zeros for a word that the file lacks.

    The file's vectors are cut or padded to `size`, so a fine-tune needs no file to build the model.
    """
    if settings.embeddings is None:
        return train_embeddings(word_features(dataset), size, settings.random_seed)
    vectors = read_glove(Path(settings.embeddings), dataset.topic_word_texts())
    if vectors.shape[1] > size:
        _, axes = np.linalg.eigh(vectors.T @ vectors)
        vectors = vectors @ axes[:, -size:]
    return unit_rows(np.pad(vectors, ((0, 0), (0, size - vectors.shape[1]))))


def read_glove(path: Path, words: list[str]) -> Floats:
    """[words, the file's dimension]. Case is ignored, and a word's first line wins."""
    wanted = {word: row for row, word in enumerate(words)}
    found: dict[int, Floats] = {}
    size = 0
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, start=1):
                word, _, numbers = line.rstrip().partition(" ")
                if word.lower() in wanted:
                    vector = _parse(numbers, size, f"{path}, line {number}")
                    found[wanted.pop(word.lower())], size = vector, len(vector)
    except (OSError, UnicodeDecodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise InvalidInput(f"Cannot read {path}: {reason}.", field="embeddings") from None
    if not found:
        raise InvalidInput(f"{path} has none of the corpus's words. {_FORMAT}", field="embeddings")
    vectors = np.zeros((len(words), size), np.float32)
    vectors[list(found)] = list(found.values())
    return vectors


def _parse(numbers: str, size: int, place: str) -> Floats:
    """`size` is that of the vectors so far, or 0."""
    try:
        vector = np.array(numbers.split(), np.float32)
    except ValueError:
        vector = np.empty(0, np.float32)
    if not len(vector) or size not in (0, len(vector)) or not np.isfinite(vector).all():
        expected = f"{size} numbers" if size else "numbers"
        raise InvalidInput(f"{place}: expected {expected}. {_FORMAT}", field="embeddings")
    return vector
