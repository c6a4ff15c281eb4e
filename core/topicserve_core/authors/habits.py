"""Which of the commonest terms a document uses, beyond what its topics would suggest.

They are too common to search by, but "we prove", "observed" and "propose" tell kinds of work apart.
"""

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.arrays import Floats, Ints

# Habits lie between -1 and 1, and are stored as bytes.
SCALE = 127


def usage(counts: csr_array, terms: Ints) -> Floats:
    """[documents, common terms]: which of them each document has, in rows of length 1 or 0."""
    return _unit(np.sign(counts[:, terms].toarray(), dtype=np.float32))


def usage_by_topic(used: Floats, topics: Floats) -> Floats:
    """[topics, common terms]"""
    means: Floats = topics.T @ used / np.maximum(topics.sum(axis=0), 1e-9)[:, None]
    return means


def habits(used: Floats, topics: Floats, by_topic: Floats) -> Floats:
    """[documents, common terms]. A document with no common term shows no habit."""
    return _unit((used - topics @ by_topic) * used.any(axis=1, keepdims=True))


def _unit(rows: Floats) -> Floats:
    rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-9)[:, None]
    return rows
