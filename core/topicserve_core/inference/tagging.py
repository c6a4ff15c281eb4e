"""Runs the engine over a corpus of any size."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

from topicserve_core.authors.layout import FILE_NAME as AUTHORS_FILE
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options
from topicserve_core.io.spool import batches, first_batch
from topicserve_core.manifest import Manifest
from topicserve_core.store.copies import Copy
from topicserve_core.store.store import Store
from topicserve_core.system.parallel import Mapper

_BATCH_SIZE = 256
_BYTES_PER_PART = 3_000_000


def tag(
    engine: Engine, documents: Iterable[Document], options: Options
) -> Iterator[dict[str, Any]]:
    """One row for each document, in order."""
    for batch in _in_batches(documents):
        results = engine.infer([document.text for document in batch], options)
        for document, result in zip(batch, results, strict=True):
            row = {
                "id": document.id,
                "status": result.status.value,
                "label": result.label,
                "confidence": result.confidence,
                "calibrated": engine.info.calibrated,
                "labels": [
                    {"name": name, "score": score, "selected": name in result.selected}
                    for name, score in result.labels
                ],
                "topics": [{"id": t.id, "name": t.name, "weight": w} for t, w in result.topics],
                "known_word_share": result.known_word_share,
            }
            if options.explain:
                row["words"] = [{"word": word, "weight": weight} for word, weight in result.words]
            yield row


def tag_on(
    mapper: Mapper,
    store: Store,
    manifest: Manifest,
    documents: Iterable[Document],
    options: Options,
) -> Iterator[dict[str, Any]]:
    """`tag` on other machines. They get the same batches, so they give the very same rows."""
    parts = batches(_in_batches(documents), lambda b: sum(map(Document.size, b)), _BYTES_PER_PART)
    return chain.from_iterable(mapper(_Tagger(store, manifest, options), parts))


def _in_batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    """Fewer of them if they are long."""
    remaining = iter(documents)
    while batch := first_batch(islice(remaining, _BATCH_SIZE), Document.size, _BYTES_PER_PART):
        yield batch


class _Tagger:
    """It carries the model with it, so a worker needs no access to the store."""

    def __init__(self, store: Store, manifest: Manifest, options: Options) -> None:
        checksums = dict(manifest.bundle.checksums)
        checksums.pop(AUTHORS_FILE, None)
        self._files = manifest.bundle.model_copy(update={"checksums": checksums})
        folder = store.objects.fetch(self._files, manifest.reference)
        self._contents = {name: (folder.path / name).read_bytes() for name in checksums}
        self._info = manifest.model_copy(update={"author_count": 0})
        self._options = options

    def __call__(self, part: list[list[Document]]) -> list[dict[str, Any]]:
        return list(tag(self._engine, chain.from_iterable(part), self._options))

    @cached_property
    def _engine(self) -> Engine:
        copy = Copy(self._files)
        with copy.filling() as partial:
            while self._contents:
                name, data = self._contents.popitem()
                if not (copy.path / name).exists():
                    partial.write_bytes(data)
                    partial.replace(copy.path / name)
        return Engine(self._info, copy)
