"""Runs the engine over a corpus of any size."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

from topicserve_core.authors.layout import FILE_NAME as AUTHORS_FILE
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options, in_batches
from topicserve_core.io.spool import batches
from topicserve_core.manifest import Manifest
from topicserve_core.store.copies import Copy
from topicserve_core.store.store import Store
from topicserve_core.system.parallel import Mapper

_BYTES_PER_TASK = 3_000_000
_text = attrgetter("text")


def tag(
    engine: Engine, documents: Iterable[Document], options: Options
) -> Iterator[dict[str, Any]]:
    """One row for each document, in order."""
    for batch, scores in engine.score_batches(documents, _text):
        for document, result in zip(batch, engine.results(scores, options), strict=True):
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
    all_batches = in_batches(documents, _text)
    tasks = batches(all_batches, lambda batch: sum(map(Document.size, batch)), _BYTES_PER_TASK)
    return chain.from_iterable(mapper(_Tagger(store, manifest, options), tasks))


class _Tagger:
    """Holds the bundle's bytes, so that a remote worker needs no access to the store."""

    def __init__(self, store: Store, manifest: Manifest, options: Options) -> None:
        checksums = dict(manifest.bundle.checksums)
        checksums.pop(AUTHORS_FILE, None)
        self._files = manifest.bundle.model_copy(update={"checksums": checksums})
        folder = store.objects.fetch(self._files, manifest.reference)
        self._contents = {name: (folder.path / name).read_bytes() for name in checksums}
        self._info = manifest.model_copy(update={"author_count": 0})
        self._options = options

    def __call__(self, task: list[list[Document]]) -> list[dict[str, Any]]:
        return list(tag(self._engine, chain.from_iterable(task), self._options))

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
