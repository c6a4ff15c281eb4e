"""Applies corrections to stored documents."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from topicserve_core.corpus import Document, clean_names
from topicserve_core.corpus.document import text_digest
from topicserve_core.errors import InvalidInput, quoted
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.data.split import choose_held_out, unique
from topicserve_trainer.finetune.tombstones import Tombstones, is_made_up

# A request this large is not enforced, since forcing every label would cost accuracy.
_MIN_BULK = 50


def correct(
    stored: Sequence[StoredDocument],
    given: Sequence[Document],
    known_labels: Set[str] = frozenset(),
) -> tuple[list[StoredDocument], list[int]]:
    """The documents with `given` merged in, and the changed rows.

    One that has a stored document's id, or no id and its text, takes its place, and keeps its
    labels and authors where it gives none. Other copies of the text take its labels.
    """
    if not given:
        return list(stored), []
    documents = list(stored)
    rows_of: defaultdict[str | bytes, list[int]] = defaultdict(list)
    for row, document in enumerate(stored):
        rows_of[text_digest(document.text)].append(row)
        rows_of[document.id].append(row)
    digests = [text_digest(document.text) for document in given]
    unlabelled = {h for h, d in zip(digests, given, strict=True) if not (d.labels or rows_of[h])}
    held_out = choose_held_out(unlabelled & unique(digests), len(given))

    fresh = set()
    for index, (new, digest) in enumerate(zip(given, digests, strict=True)):
        # A made-up id, such as row-1, names a row of every file that has no ids.
        new_id = "" if is_made_up(new.id) and rows_of[new.id] else new.id
        own = rows_of[new_id or digest]
        # A corpus may repeat an id, as when it is two files that both count from 1.
        is_shared = len({text_digest(documents[row].text) for row in own}) > 1
        if is_shared and not (own := [row for row in own if row in rows_of[digest]]):
            raise InvalidInput(
                f"Several stored documents have the id {quoted(new.id)}, and none has this text. "
                "Send the text as it was trained on, or use another id.",
                field=f"documents[{index}].id",
            )
        if not own:
            own = [len(documents)]
            rows_of[digest] += own
            documents.append(StoredDocument(new_id or f"text-{digest.hex()}", new.text))
        for row in set(own) - set(rows_of[digest]):  # Its text is being replaced.
            rows_of[text_digest(documents[row].text)].remove(row)
            rows_of[digest].append(row)
        # Confirming a label leaves a document in its fold, or the mistakes would drain out of the
        # scores. Overruling one leaves its true label in doubt, so it can no longer score anything.
        first = documents[rows_of[digest][0]]
        if new.labels and set(first.labels) != set(new.labels) <= known_labels:
            first = replace(first, fold=None)
        for row in (rows := set(rows_of[digest])):
            old = documents[row]
            text, authors = (new.text, new.authors) if row in own else (old.text, ())
            labels, authors = new.labels or old.labels, authors or old.authors
            is_held_out = digest in held_out and not labels
            enforced = old.enforced or (bool(new.labels) and len(given) < _MIN_BULK)
            documents[row] = StoredDocument(
                old.id,
                text,
                labels,
                authors,
                is_held_out,
                True,
                first.fold,
                first.arrival,
                enforced,
            )
        fresh |= rows
    return documents, sorted(fresh)


def relabel(document: StoredDocument, renames: Mapping[str, str | None]) -> StoredDocument:
    """With its labels as they are now called. One that loses them all can score nothing."""
    if renames.keys().isdisjoint(document.labels):
        return document
    if labels := clean_names(renames.get(label, label) or "" for label in document.labels):
        return replace(document, labels=labels)
    return replace(document, labels=(), fold=None, arrival=None)


def without_authors(document: StoredDocument, tombstones: Tombstones) -> StoredDocument:
    kept = tuple(author for author in document.authors if not tombstones.cover_author(author))
    return document if kept == document.authors else replace(document, authors=kept)
