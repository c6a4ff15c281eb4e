"""Repeats the edits of earlier fine-tunes in a retrain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from topicserve_core.corpus import Document, clean_names
from topicserve_core.corpus.document import text_digest
from topicserve_core.edits.apply import changed_label
from topicserve_core.io.spool import Spool
from topicserve_core.manifest import NEW_TOPIC, Curation, Manifest, Topic
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.data.split import ENOUGH_SCORED, assign_folds, choose_held_out, unique
from topicserve_trainer.finetune.corrections import relabel, without_authors
from topicserve_trainer.finetune.tombstones import Tombstones, is_light_edit

# With labels on this share of its texts, a corpus counts as fully labelled.
_FULLY_LABELLED = 0.9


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
            document = without_authors(relabel(document, curation.label_changes), tombstones)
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
    held_out = choose_held_out(unique(digests) - labelled - corrected, len(documents))
    # An export may include labels from fine-tunes, which need not be a random sample.
    is_selection = len(given) < _FULLY_LABELLED * len(set(digests))
    overruled = {
        text_digest(copy.text)
        for digest, group in copies.items()
        for copy in group
        if any(d.labels and set(d.labels) != set(copy.labels) for d in corrections[digest])
    }
    candidates = labelled - (corrected if is_selection else overruled)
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
