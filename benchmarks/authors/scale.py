"""A model with ten times the authors: ten copies of the corpus, each signed with other names."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks.harness import table
from topicserve_core.authors.build import write_author_index
from topicserve_core.authors.layout import FILE_NAME
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.store.store import Draft, Store

COPIES = 10


def publish(source: Store, model: str, train: list[Document], destination: Store) -> None:
    engine = Engine.open(source, model)
    vocabulary, tables = engine.analyzer.vocabulary, engine.authors.tables
    train = [document for document in train if document.authors]
    if [d.id for d in train] != [tables.document_ids[i] for i in range(tables.bylines.shape[0])]:
        raise SystemExit(f"{model} was not trained on this corpus.")
    counts = vocabulary.counts(engine.analyzer.word_ids([document.text for document in train]))
    counts = scipy.sparse.csr_array(counts.matrix(len(vocabulary)), dtype=np.float32)
    counts.indices, counts.indptr = scipy.sparse.safely_cast_index_arrays(counts)

    with tempfile.TemporaryDirectory() as name:
        folder, manifest, rows = Path(name), source.manifest(model), []
        bundle = source.bundle(manifest)
        shutil.copytree(bundle.path, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for copies in (1, COPIES):
            documents = _copies(train, copies)
            all_counts = scipy.sparse.vstack([counts] * copies, format="csr")
            start = time.process_time()
            count = write_author_index(
                folder,
                documents,
                counts=all_counts,
                topics=np.tile(tables.document_topics, (copies, 1)),
                word_count=len(vocabulary.words),
                describable=tables.describable,
            )
            seconds, size = time.process_time() - start, (folder / FILE_NAME).stat().st_size
            rows.append([f"{count:,}", f"{seconds:.1f}", f"{size / 2**20:,.0f}"])
        table("Building the index", ["authors", "CPU seconds", "MiB on disk"], rows)
        info = manifest.info().model_copy(update={"author_count": count})
        destination.release(destination.publish(model, Draft(info, folder)), promote=True)


def _copies(documents: Sequence[Document], copies: int) -> list[Document]:
    return [
        replace(d, id=f"{d.id}/{copy}", authors=tuple(f"{name} {copy}" for name in d.authors))
        for copy in range(copies)
        for d in documents
    ]
