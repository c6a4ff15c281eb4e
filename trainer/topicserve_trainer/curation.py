"""Applies corrections to stored documents, and repeats earlier fine-tunes' edits in a retrain."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document, clean_names
from topicserve_core.editing import changed_label
from topicserve_core.errors import InvalidInput, NotFound, quoted
from topicserve_core.manifest import NEW_TOPIC, Curation, Manifest, Topic
from topicserve_core.spool import batches
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.split import choose_held_out, held_out_share, text_digest


def correct(
    stored: Sequence[StoredDocument], given: Sequence[Document], *, hold_out: bool
) -> tuple[list[StoredDocument], list[int]]:
    """The documents with a fine-tune's put in, and the rows that those are in.

    One that has a stored document's id, or no id and its text, takes its place, and keeps its
    labels and authors where it gives none. Other copies of the text take its labels.
    Without `hold_out`, all that give a label are trained on.
    """
    if not given:
        return list(stored), []
    documents = list(stored)
    rows_of: defaultdict[str | bytes, list[int]] = defaultdict(list)
    for row, document in enumerate(stored):
        rows_of[text_digest(document.text)].append(row)
        rows_of[document.id].append(row)
    digests = [text_digest(document.text) for document in given]
    held_out = [False] * len(given)
    if hold_out:
        matches = {h: rows_of[h] + rows_of[d.id] for h, d in zip(digests, given, strict=True)}
        decided = {digest: stored[rows[0]].held_out for digest, rows in matches.items() if rows}
        held_out = choose_held_out(given, held_out_share(len(given)), decided)

    fresh = set()
    for index, (new, digest, held) in enumerate(zip(given, digests, held_out, strict=True)):
        own = rows_of[new.id or digest]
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
            documents.append(StoredDocument(new.id or f"text-{digest.hex()}", new.text))
        for row in set(own) - set(rows_of[digest]):  # Its text is being replaced.
            rows_of[text_digest(documents[row].text)].remove(row)
            rows_of[digest].append(row)
        if not (hold_out or new.labels):  # There is no label that it must be trained to get.
            held = documents[rows_of[digest][0]].held_out
        for row in (rows := set(rows_of[digest])):
            old = documents[row]
            text, authors = (new.text, new.authors) if row in own else (old.text, ())
            labels, authors = new.labels or old.labels, authors or old.authors
            documents[row] = StoredDocument(old.id, text, labels, authors, held, correction=True)
        fresh |= rows
    return documents, sorted(fresh)


def without_documents(stored: Sequence[StoredDocument], ids: Sequence[str]) -> list[StoredDocument]:
    known, unwanted = {document.id for document in stored}, set(ids)
    for index, document_id in enumerate(ids):
        if document_id not in known:
            raise NotFound(
                f"No stored document has the id {quoted(document_id)}.",
                field=f"remove_documents[{index}]",
            )
    return [document for document in stored if document.id not in unwanted]


def marks_of_gone(named: Iterable[Document], after: Sequence[Document]) -> list[str]:
    """What a version keeps of the `named` documents that were removed or given another text.

    A mark is of the text. While another document has that text, it is of the id too.
    """
    if not (gone := {_copy_digest(d): text_digest(d.text) for d in named}):
        return []
    texts = set(gone.values())
    copies = {_copy_digest(d): text for d in after if (text := text_digest(d.text)) in texts}
    staying = set(copies.values())
    return [(c if text in staying else text).hex() for c, text in gone.items() if c not in copies]


def _copy_digest(document: Document) -> bytes:
    return text_digest(f"{document.id} \0 {document.text}")


def removal_mark(removed_id: str) -> str:
    """What a version keeps of a removed author. Their id would not do: callers know whose it is."""
    return text_digest(removed_id).hex()


def amend(
    documents: Iterable[StoredDocument],
    label_changes: Mapping[str, str | None],
    removed_authors: Collection[str],
) -> list[StoredDocument]:
    """With labels as they are now called, and without the authors whose marks are given."""
    if not (removed := set(removed_authors)) and not label_changes:
        return list(documents)
    is_removed = cache(lambda author: removal_mark(author_id(author)) in removed)
    amended = []
    for document in documents:
        if not label_changes.keys().isdisjoint(document.labels):
            labels = (label_changes.get(label, label) or "" for label in document.labels)
            document = replace(document, labels=clean_names(labels))
        if removed and any(map(is_removed, document.authors)):
            authors = tuple(author for author in document.authors if not is_removed(author))
            document = replace(document, authors=authors)
        amended.append(document)
    return amended


def carry_documents(
    corpus: Sequence[Document], earlier: Iterable[StoredDocument], curation: Curation
) -> Iterator[StoredDocument]:
    """A new corpus, as the fine-tunes of the live version would have left it.

    `earlier` are that version's documents. They are matched by text, since ids may be reused.
    """
    decided, corrections = {}, []
    for document in earlier:
        decided[digest := text_digest(document.text)] = document.held_out
        if document.correction:
            corrections.append((digest, document))
    held_out = choose_held_out(corpus, held_out_share(len(corpus)), decided)
    documents = (
        # A row with no text, such as a sheet's totals, must not give the model a label.
        StoredDocument(d.id, d.text, d.labels if d.text else (), d.authors, held)
        for d, held in zip(corpus, held_out, strict=True)
    )
    dropped = {*map(bytes.fromhex, curation.removed_documents), *dict(corrections)}
    copies = {}
    for batch in batches(documents, Document.size, 1_000_000):
        for document in amend(batch, curation.label_changes, curation.removed_authors):
            if dropped and (digest := text_digest(document.text)) in dropped:
                copies[digest] = document
            elif not (curation.removed_documents and _copy_digest(document) in dropped):
                yield document
    for digest, document in corrections:
        # A correction that gave no labels or authors takes those that the corpus now has.
        copy = copies.get(digest, document)
        labels, authors = document.labels or copy.labels, document.authors or copy.authors
        yield replace(document, labels=labels, authors=authors)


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
