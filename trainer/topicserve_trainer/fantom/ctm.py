"""CTM (Bianchi et al., 2020): DVAE's decoder, with an encoder that reads sentence vectors.

The paper preset reads the vector alone, as in FANToM's appendix A. The default reads the terms too.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from topicserve_core.analysis.vocabulary import Features
from topicserve_core.inference.sentences.reader import SentenceReader
from topicserve_trainer.config.settings import Preset
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.fantom.presets import PRESETS
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.progress import Progress

# The typical length of a centred vector, where a document's terms have length 1.
_VECTOR_LENGTH = 1.0


def add_sentences(
    dataset: Dataset, encoder: SentenceCache, preset: Preset, progress: Progress
) -> Dataset:
    """The dataset with a column of features, and a table row, for each dimension of the vectors."""
    vectors = encoder.embed([document.text for document in dataset.documents], progress)
    training = vectors[dataset.training]
    spread = max(float(np.sqrt(training.var(axis=0).sum())), 0.01)
    reader = SentenceReader(
        encoder, dataset.vocabulary, training.mean(axis=0), _VECTOR_LENGTH / spread
    )
    term_rows = dataset.term_rows * np.float32(PRESETS[preset].ctm_reads_terms)
    term_rows.eliminate_zeros()
    own_rows = sparse.eye_array(encoder.dimensions, dtype=np.float32)
    term_rows = sparse.block_diag([term_rows, own_rows], format="csr")
    features = reader.extend(Features.of(dataset.features), vectors).matrix(term_rows.shape[0])
    return replace(dataset, features=features, term_rows=term_rows, sentences=reader)
