"""Applies corrections to stored documents, and repeats earlier fine-tunes' edits in a retrain."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from topicserve_core.corpus import Document, clean_names
from topicserve_core.corpus.document import text_digest
from topicserve_core.editing import changed_label
from topicserve_core.errors import InvalidInput, quoted
from topicserve_core.manifest import NEW_TOPIC, Curation, Manifest, Topic
from topicserve_core.spool import Spool
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.split import ENOUGH_SCORED, assign_folds, choose_held_out
from topicserve_trainer.tombstones import Tombstones, is_light_edit, is_made_up

# With labels on this share of its texts, a corpus's labels are no selection.
_FULLY_LABELLED = 0.9
# So many corrections at once weigh as any documents do. To force them all would cost accuracy.
_MIN_BULK = 50


def correct(
    stored: Sequence[StoredDocument], given: Sequence[Document]
) -> tuple[list[StoredDocument], list[int]]:
    """The documents with a fine-tune's put in, and the rows that those are in.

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
    held_out = choose_held_out(unlabelled & _unique(digests), len(given))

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
        # A correction never changes a fold, or the mistakes would drain out of the scores.
        first = documents[rows_of[digest][0]]
        for row in (rows := set(rows_of[digest])):
            old = documents[row]
            text, authors = (new.text, new.authors) if row in own else (old.text, ())
            labels, authors = new.labels or old.labels, authors or old.authors
            is_held_out = digest in held_out and not labels
            pinned = old.pinned or (bool(new.labels) and len(given) < _MIN_BULK)
            documents[row] = StoredDocument(
                old.id, text, labels, authors, is_held_out, True, first.fold, first.arrival, pinned
            )
        fresh |= rows
    return documents, sorted(fresh)


def amend(
    document: StoredDocument, label_changes: Mapping[str, str | None], tombstones: Tombstones
) -> StoredDocument:
    """With its labels as they are now called, and without removed authors."""
    if not label_changes.keys().isdisjoint(document.labels):
        labels = clean_names(label_changes.get(label, label) or "" for label in document.labels)
        document = replace(document, labels=labels)
        if not labels:
            document = replace(document, fold=None, arrival=None)
    if any(map(tombstones.cover_author, document.authors)):
        authors = (author for author in document.authors if not tombstones.cover_author(author))
        document = replace(document, authors=tuple(authors))
    return document


class CarriedOver(NamedTuple):
    documents: Sequence[StoredDocument]
    removed_count: int
    # Whether only some of the corpus has labels, which may then have been picked.
    is_partly_labelled: bool


def carry_documents(
    corpus: Iterable[Document], earlier: Iterable[StoredDocument], curation: Curation
) -> CarriedOver:
    """A new corpus as the live version's fine-tunes would leave it. `earlier` are its documents."""
    corrections: defaultdict[bytes, list[StoredDocument]] = defaultdict(list)
    for document in earlier:
        if document.correction:
            corrections[text_digest(document.text)].append(document)
    by_id = {d.id: d for group in corrections.values() for d in group}
    tombstones, removed = Tombstones(curation), 0
    copies: defaultdict[bytes, list[StoredDocument]] = defaultdict(list)
    # Of the corpus's texts, of those that it labels, and of those whose labels still stand.
    digests: list[bytes] = []
    given, labelled = set[bytes](), set[bytes]()

    def merged() -> Iterator[StoredDocument]:
        nonlocal removed
        for d in corpus:
            # A row with no text, such as a sheet's totals, must not give the model a label.
            document = StoredDocument(d.id, d.text, d.labels if d.text else (), d.authors)
            document = amend(document, curation.label_changes, tombstones)
            digest, namesake = text_digest(d.text), by_id.get(d.id)
            if tombstones.cover(d):
                removed += 1
                continue
            if digest in corrections:
                copies[digest].append(document)
            elif namesake and is_light_edit(d, namesake):
                copies[text_digest(namesake.text)].append(document)
            else:
                yield document
            digests.append(digest)
            given.update([digest] if d.labels else [])
            labelled.update([digest] if document.labels else [])
        for digest, group in corrections.items():
            yield from _corrected_copies(group, copies[digest])

    documents = Spool(merged(), Document.size)
    corrected = {*corrections, *(text_digest(d.text) for group in copies.values() for d in group)}
    held_out = choose_held_out(_unique(digests) - labelled - corrected, len(documents))
    # An export may have taken over the labels of fine-tunes, which were picked.
    is_selection = len(given) < _FULLY_LABELLED * len(set(digests))
    candidates = labelled - corrected if is_selection else labelled
    folds = assign_folds(candidates)
    in_use = set(folds.values())

    def placed(document: StoredDocument) -> StoredDocument:
        if (digest := text_digest(document.text)) in held_out:
            return replace(document, held_out=True)
        if digest in candidates:
            fold, arrival = folds.get(digest), None
        else:
            keeps_fold = document.fold in in_use or len(folds) < ENOUGH_SCORED
            fold, arrival = document.fold if keeps_fold else None, document.arrival
        if (fold, arrival) == (document.fold, document.arrival):
            return document
        return replace(document, fold=fold, arrival=arrival)

    placed_documents = Spool(map(placed, documents), Document.size)
    return CarriedOver(placed_documents, removed, is_selection and bool(folds))


def _corrected_copies(
    corrections: list[StoredDocument], copies: list[StoredDocument]
) -> Iterator[StoredDocument]:
    """Pair the corrections of one text with the corpus's copies of it: by id, and then in order."""
    ids = {d.id for d in corrections} & {d.id for d in copies}
    corrections, copies = (
        sorted(group, key=lambda d: (d.id not in ids, d.id * (d.id in ids)))
        for group in (corrections, copies)
    )
    for correction, copy in zip_longest(corrections, copies):
        correction = correction or replace(corrections[0], id=copy.id, authors=())
        copy = copy or correction
        # A correction that gave no labels or authors takes those that the corpus now has.
        labels, authors = correction.labels or copy.labels, correction.authors or copy.authors
        yield replace(correction, text=copy.text, labels=labels, authors=authors, held_out=False)


def _unique(digests: Iterable[bytes]) -> set[bytes]:
    """A text that was repeated matters, and is never held out."""
    return {digest for digest, count in Counter(digests).items() if count == 1}


def carry_topics(seeded: Sequence[Topic], live: Manifest) -> list[Topic]:
    """A seeds file's topics as they are now called, and the topics that fine-tunes added."""
    topics: dict[str, Topic] = {}
    changes, labels = live.curation.label_changes, live.labels
    for topic in seeded:
        label = changes.get(topic.name, topic.name)
        if topic.name not in changes and topic.name not in labels:
            label = changed_label(topic.name, changes)  # It took the corpus's letter case.
        if label in topics:  # Merged.
            keywords = clean_names([*topics[label].keywords, *topic.keywords])
            topics[label] = topics[label].model_copy(update={"keywords": keywords})
        elif label is not None:
            topics[label] = topic.model_copy(update={"name": label, "label": label})
    for topic in live.topics:
        if topic.added and topic.label is not None:
            topics.setdefault(topic.label, topic.model_copy(update={"id": NEW_TOPIC}))
    return list(topics.values())


def keyword_document(keyword: str) -> StoredDocument:
    """What a fine-tune stores for a keyword that no document holds, so that it becomes a term."""
    return StoredDocument(f"keyword-{text_digest(keyword).hex()}", keyword, correction=True)
