"""Applies a fine-tune's request to the stored documents and topics. No I/O, and no inference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.vocabulary import UNKNOWN
from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document, clean_names
from topicserve_core.corpus.document import text_digest
from topicserve_core.edits.apply import EditedTopics, compose_renames, current_label, edit_topics
from topicserve_core.edits.schema import Edits
from topicserve_core.errors import InvalidInput, did_you_mean, near_matches, quoted
from topicserve_core.manifest import Curation, Manifest, labels_of
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.data.keywords import keyword_document, stem_words
from topicserve_trainer.finetune.corrections import correct, relabel, without_authors
from topicserve_trainer.finetune.tombstones import (
    Tombstones,
    is_made_up,
    with_removed_authors,
    with_removed_documents,
)

_MAX_LISTED_IDS = 100


@dataclass(frozen=True)
class Revision:
    edits: Edits
    edited: EditedTopics
    documents: list[StoredDocument]
    # The rows of the request's documents, and of those that have labels.
    sent: list[int]
    labelled: list[int]
    new_labels: set[str]
    removed_count: int
    # The documents that the request names by id, as they were. Their text may be gone.
    named: list[StoredDocument]
    curation: Curation
    warnings: list[str]
    # These quote ids, and so stay out of the manifest.
    private_warnings: list[str]


def revise(
    base: Manifest,
    analyzer: Analyzer,
    stored: Sequence[StoredDocument],
    edits: Edits,
    sent: Sequence[Document],
    elsewhere: Sequence[StoredDocument] = (),
) -> Revision:
    """`elsewhere` are documents to remove that only other versions have."""
    edited = edit_topics(base, edits, sent)
    renames = compose_renames(base.curation.label_changes, edited.label_changes)
    labels = labels_of(edited.topics)
    sent = [
        replace(d, labels=clean_names(current_label(label, labels, renames) for label in d.labels))
        for d in sent
    ]
    unwanted = set(edits.remove_documents)
    kept = [relabel(d, edited.label_changes) for d in stored if d.id not in unwanted]
    documents, rows = correct(kept, sent, set(base.labels))
    labelled = [row for row in rows if documents[row].labels]
    new_labels = {label for row in labelled for label in documents[row].labels}
    new_labels -= {*base.labels, *edited.label_changes.values()}

    ids = unwanted.union(document.id for document in sent)
    named = [document for document in (*stored, *elsewhere) if document.id in ids]
    # A label that was removed and is now given again is the corpus's label once more.
    renames = {old: new for old, new in renames.items() if new or old not in labels}
    curation = base.curation.model_copy(update={"label_changes": renames})
    curation = with_removed_documents(curation, named, documents)
    authors = set[str]()
    if removed := set(edits.remove_authors):
        authors = {name for document in (*stored, *sent) for name in document.authors}
        curation = with_removed_authors(curation, removed, authors)
        tombstones = Tombstones(with_removed_authors(Curation(), removed, authors))
        documents = [without_authors(document, tombstones) for document in documents]

    # A keyword that no document holds is stored as one, so that it joins the vocabulary.
    keywords = clean_names(keyword for _, added in edits.add_keywords for keyword in added)
    unknown = [keyword for keyword in keywords if analyzer.find(keyword) == UNKNOWN]
    stored_ids = {document.id for document in documents}
    documents += [d for d in map(keyword_document, unknown) if d.id not in stored_ids]
    if all(document.held_out for document in documents):
        raise InvalidInput("The edits would leave no documents to train on.")
    return Revision(
        edits,
        edited,
        documents,
        sent=rows,
        labelled=labelled,
        new_labels=new_labels,
        removed_count=len(stored) - len(kept),
        named=named,
        curation=curation,
        warnings=_misspelt_words(base, analyzer, unknown, sent)
        + _misspelt_labels(base, new_labels),
        private_warnings=_id_warnings(edits, named, authors, sent, [documents[r] for r in rows]),
    )


def _misspelt_words(
    base: Manifest, analyzer: Analyzer, keywords: Sequence[str], sent: Sequence[Document]
) -> list[str]:
    if not keywords:
        return []
    words_of = analyzer.tokenizer.words
    known = [*analyzer.vocabulary.words, *(word for d in sent for word in words_of(d.text))]
    stems = set(stem_words(known, base.language))
    public = {word for topic in base.topics for word, _ in (*topic.words, *topic.suggestions)}
    return [
        f"{quoted(word)} is a new word to the model.{did_you_mean(near_matches(word, public))}"
        for word in dict.fromkeys(word for keyword in keywords for word in words_of(keyword))
        if stem_words([word], base.language)[0] not in stems
    ]


def _misspelt_labels(base: Manifest, new_labels: set[str]) -> list[str]:
    return [
        f"{quoted(label)} is a new label.{did_you_mean(similar)}"
        for label in sorted(new_labels)
        if (similar := near_matches(label, base.labels))
    ]


def _id_warnings(
    edits: Edits,
    named: Sequence[Document],
    authors: set[str],
    sent: Sequence[Document],
    as_stored: Sequence[Document],
) -> list[str]:
    """Removing twice is no error. An author goes by position, to keep the name out of records."""
    known_ids, known_authors = {d.id for d in named}, set(map(author_id, authors))
    stored_id = {text_digest(document.text): document.id for document in as_stored}
    renamed = ((d.id, stored_id[text_digest(d.text)]) for d in sent if is_made_up(d.id))
    findings = {
        "of remove_documents matched no stored document": [
            quoted(id) for id in edits.remove_documents if id not in known_ids
        ],
        "of remove_authors matched no stored author, at positions": [
            str(place) for place, id in enumerate(edits.remove_authors) if id not in known_authors
        ],
        "made-up ids name other documents here, so these got new ids": [
            f"{old} as {new}" for old, new in renamed if old != new
        ],
    }
    return [
        f"{len(found):,} {what}: {', '.join(found[:_MAX_LISTED_IDS])}"
        + (" and more." if len(found) > _MAX_LISTED_IDS else ".")
        for what, found in findings.items()
        if found
    ]
