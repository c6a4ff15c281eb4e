"""Runs the engine over a corpus of any size."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options

_BATCH_SIZE = 256


def tag(
    engine: Engine, documents: Iterable[Document], options: Options
) -> Iterator[dict[str, Any]]:
    """One row for each document, in order."""
    remaining = iter(documents)
    while batch := list(islice(remaining, _BATCH_SIZE)):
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
