"""The documents that a report looks at, as the engine reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.io.arrays import Floats
from topicserve_core.manifest import Manifest
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Store
from topicserve_trainer.data.keywords import keyword_document
from topicserve_trainer.progress import Progress

_MAX_DOCUMENTS = 50_000
# A sentence encoder takes a hundred times as long over each.
_MAX_DOCUMENTS_WITH_SENTENCES = 1_000


def choose_documents(
    store: Store, manifest: Manifest, *, slow: bool
) -> tuple[list[Document], list[StoredDocument]]:
    """A seeded random sample, and the validation documents. The rest are only streamed."""
    limit = _MAX_DOCUMENTS_WITH_SENTENCES if slow else _MAX_DOCUMENTS
    random = np.random.default_rng(0)
    wanted = set(random.permutation(manifest.document_count)[:limit].tolist())
    chosen: list[Document] = []
    held_out: list[StoredDocument] = []
    for row, document in enumerate(store.stream_documents(manifest)):
        if row in wanted:
            chosen.append(document)
        if document.held_out or document.fold is not None:
            held_out.append(document)
    return chosen, held_out


@dataclass(frozen=True)
class Sample:
    documents: Sequence[Document]
    weights: Floats  # [documents, topics]
    terms: csr_array  # [documents, terms]

    @classmethod
    def score(cls, engine: Engine, documents: Sequence[Document], progress: Progress) -> Self:
        """Those with no known word are left out, as are those that only stand for a keyword."""
        read: list[Document] = []
        weights, terms = [], []
        for batch, scores in engine.score_batches(documents, lambda document: document.text):
            kept = scores.readable & [d.id != keyword_document(d.text).id for d in batch]
            read += compress(batch, kept)
            weights.append(scores.topics[kept].astype(np.float32))
            terms.append(scores.features.matrix(len(engine.analyzer.vocabulary))[kept])
            progress("Scoring the documents", len(read) / len(documents))
        return cls(read, np.concatenate(weights), sparse.vstack(terms, format="csr"))

    @classmethod
    def of_author_index(cls, engine: Engine) -> Self:
        """Where the store keeps no texts, the index still has ids, topics and terms."""
        tables = engine.authors.tables
        ids = map(tables.document_ids.__getitem__, range(len(tables.document_topics)))
        return cls([Document(id, "") for id in ids], tables.document_topics, tables.document_terms)
