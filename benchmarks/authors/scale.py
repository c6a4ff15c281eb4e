"""A model with ten times the authors: ten copies of the corpus, each signed with other names."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse

from topicserve_core.authors.build import write_author_index
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.manifest import ModelInfo
from topicserve_core.store.store import Draft, Store

COPIES = 10


def publish(source: Store, model: str, train: list[Document], destination: Store) -> None:
    engine = Engine.open(source, model)
    batches = [
        engine.score([document.text for document in train[start : start + 1000]])
        for start in range(0, len(train), 1000)
    ]
    features = [batch.features.matrix(engine.info.term_count) for batch in batches]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bundle = source.bundle(source.manifest(model))
        shutil.copytree(bundle.path, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        print()
        for copies in (1, COPIES):
            start = time.process_time()
            count = write_author_index(
                folder,
                document_ids=[f"{d.id}/{copy}" for copy in range(copies) for d in train],
                authors=[[f"{a} {c}" for a in d.authors] for c in range(copies) for d in train],
                features=scipy.sparse.vstack(features * copies, format="csr"),
                topics=np.concatenate([batch.topics for batch in batches] * copies),
                describable=engine.authors.tables.describable,
            )
            print(f"Indexing {count:,} authors takes {time.process_time() - start:.1f} s.")
        fields = {name: getattr(engine.info, name) for name in ModelInfo.model_fields}
        info = ModelInfo(**fields | {"author_count": count})
        destination.release(destination.publish(model, Draft(info, folder)), promote=True)
