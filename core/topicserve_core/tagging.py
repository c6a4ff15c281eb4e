"""Runs the engine over a corpus of any size, and writes the results."""

import gzip
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from pydantic_core import to_json

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options
from topicserve_core.errors import InvalidInput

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


def write_lines(rows: Iterable[dict[str, Any]], path: Path | None) -> int:
    """Write JSON Lines to a file or to standard output, and return how many."""
    count = 0
    try:
        with _output(path) as file:
            for row in rows:
                file.write(to_json(row) + b"\n")
                count += 1
    except OSError as error:
        raise InvalidInput(f"Cannot write {path or 'the output'}: {error.strerror}.") from None
    return count


@contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    """A file appears only once it is whole, so a failure leaves an earlier one as it was."""
    if path is None:
        yield sys.stdout.buffer
        return
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with opener(path, "wb") as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        with opener(partial, "wb") as file:
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
