"""The documents that a version was trained on, kept so that it can be fine-tuned."""

import gzip
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import TypeAdapter

from topicserve_core.corpus import Document
from topicserve_core.errors import NotReady
from topicserve_core.store.objects import Objects

_MEAN_SEGMENT_SIZE = 2_048


class PrequentialScore(NamedTuple):
    """The model's answer for a document, taken just before a fine-tune trains on its label."""

    # Its percentiles among other documents, from 0 to 1.
    confidence_rank: float
    topic_rank: float
    # None if the model had none of its labels.
    was_right: bool | None


@dataclass(frozen=True, slots=True)
class StoredDocument(Document):
    # Never trained on.
    held_out: bool = False
    # It came from a fine-tune, so a retrain keeps it and prefers it to the corpus's copy.
    correction: bool = False
    # Its label scores the model that was trained without this fold.
    fold: int | None = None
    # Kept until enough labels have arrived to tell whether they are a random sample.
    arrival: PrequentialScore | None = None
    # A correction that must get its label, whatever the documents like it say.
    enforced: bool = False


_SEGMENT = TypeAdapter(list[StoredDocument])


def write_segments(
    objects: Objects, name: str, documents: Iterable[StoredDocument]
) -> tuple[str, ...]:
    """Store documents and return their segments' keys.

    A segment is named after its content, and where it ends depends on its last document alone.
    So a version writes only the segments that it changes, and shares the rest.
    """
    prefix = f"training/{name}/segments"
    stored = objects.keys(prefix)
    keys = []
    for segment in _cut(documents):
        data = _SEGMENT.dump_json(segment, exclude_defaults=True)
        keys.append(key := f"{prefix}/{hashlib.sha256(data).hexdigest()}.json.gz")
        if key not in stored:
            _write(objects, key, data)
    return tuple(keys)


def write_segment(objects: Objects, key: str, documents: list[StoredDocument]) -> None:
    """Store documents as one segment that no version shares."""
    _write(objects, key, _SEGMENT.dump_json(documents, exclude_defaults=True))


def read_segments(objects: Objects, keys: Iterable[str]) -> list[StoredDocument]:
    documents = []
    for key in keys:
        try:
            documents += _SEGMENT.validate_json(gzip.decompress(objects.read(key)))
        except (OSError, EOFError, zlib.error, ValueError):
            raise NotReady(f"The stored documents in {key} are missing or damaged.") from None
    return documents


def _write(objects: Objects, key: str, data: bytes) -> None:
    objects.create(key, gzip.compress(data, compresslevel=1))


def _cut(documents: Iterable[StoredDocument]) -> Iterator[list[StoredDocument]]:
    segment = []
    for document in documents:
        segment.append(document)
        if zlib.crc32(document.id.encode()) % _MEAN_SEGMENT_SIZE == 0:
            yield segment
            segment = []
    if segment:
        yield segment
