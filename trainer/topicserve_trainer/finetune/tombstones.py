"""What a version keeps of removed documents and authors, so that a retrain leaves them out.

All are hashes, from which no text or name can be read.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import numpy as np

from topicserve_core.authors.names import author_id, loose_id
from topicserve_core.corpus import Document, clean_names
from topicserve_core.corpus.document import text_digest
from topicserve_core.manifest import Curation

_SKETCH_SIZE = 64
# Texts with one id are one document if about this share of all their words is in both.
_SAME_DOCUMENT = 0.4
# The same where the id is one that a reader made up, and so means only the same row of some file.
_SAME_ROW = 0.8
_MADE_UP_ID = re.compile(r"(.*[/:])?row-[0-9]+")


def with_removed_documents(
    curation: Curation, named: Iterable[Document], remaining: Sequence[Document]
) -> Curation:
    """Add those of the `named` documents that were removed or given another text.

    A tombstone is the text's hash, plus the id if another document shares the text.
    """
    if not (gone := {_copy_digest(d): d for d in named}):
        return curation
    texts = {text_digest(document.text) for document in gone.values()}
    copies = {_copy_digest(d): text for d in remaining if (text := text_digest(d.text)) in texts}
    shared = set(copies.values())
    digests, ids = list(curation.removed_documents), dict(curation.removed_ids)
    for copy, document in gone.items():
        if copy not in copies:
            digests.append((copy if (text := text_digest(document.text)) in shared else text).hex())
            key = _hashed(document.id)
            ids[key] = ids.get(key, "") + _sketch(document.text).hex()
    update = {"removed_documents": clean_names(digests), "removed_ids": ids}
    return curation.model_copy(update=update)


def with_removed_authors(curation: Curation, ids: Collection[str], names: set[str]) -> Curation:
    """`names` are all stored authors. A removal covers spellings that no other author uses."""
    removed = {name for name in names if author_id(name) in ids}
    spellings = set(map(loose_id, removed)) - set(map(loose_id, names - removed))
    digests = [*curation.removed_authors, *map(_hashed, [*ids, *sorted(spellings)])]
    return curation.model_copy(update={"removed_authors": clean_names(digests)})


class Tombstones:
    def __init__(self, curation: Curation) -> None:
        self._texts = set(map(bytes.fromhex, curation.removed_documents))
        self._ids = curation.removed_ids
        authors = set(curation.removed_authors)
        self.cover_author = cache(
            lambda name: (
                bool(authors)
                and not authors.isdisjoint(_hashed(id_of(name)) for id_of in (author_id, loose_id))
            )
        )

    def cover(self, document: Document) -> bool:
        """Whether it was removed: as it is, or with this id and a similar text."""
        if not self._texts:
            return False
        if not self._texts.isdisjoint((text_digest(document.text), _copy_digest(document))):
            return True
        sketches = self._ids.get(_hashed(document.id), "")
        return bool(sketches) and _matches(bytes.fromhex(sketches), document)


def is_made_up(document_id: str) -> bool:
    return _MADE_UP_ID.fullmatch(document_id) is not None


def is_light_edit(document: Document, of: Document) -> bool:
    """For two with the same id, which may yet be from files that both count from 1."""
    return _matches(_sketch(of.text), document)


def _matches(sketches: bytes, document: Document) -> bool:
    known = np.frombuffer(sketches, np.uint8).reshape(-1, _SKETCH_SIZE)
    agreement = (known == np.frombuffer(_sketch(document.text), np.uint8)).mean(axis=1)
    return bool(agreement.max() >= (_SAME_ROW if is_made_up(document.id) else _SAME_DOCUMENT))


def _sketch(text: str) -> bytes:
    """A MinHash of its words, of one byte a hash (Li and König, "b-Bit Minwise Hashing")."""
    # Chinese and Japanese go by characters.
    words = set(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold())) or {text}
    hashes = b"".join(hashlib.shake_128(w.encode()).digest(4 * _SKETCH_SIZE) for w in words)
    smallest = np.frombuffer(hashes, "<u4").reshape(-1, _SKETCH_SIZE).min(axis=0)
    return bytes(smallest.astype(np.uint8))


def _copy_digest(document: Document) -> bytes:
    return text_digest(f"{document.id} \0 {document.text}")


def _hashed(identifier: str) -> str:
    """An author's id is hashed too, since callers know whose it is."""
    return text_digest(identifier).hex()
