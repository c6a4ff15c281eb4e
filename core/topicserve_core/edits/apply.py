"""Applies a fine-tune's edits to a version's topics.

The server does this to check a request at once, and the worker does it again for real.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from topicserve_core.analysis.vocabulary import is_wordlike
from topicserve_core.corpus import Document, clean_name
from topicserve_core.edits.schema import Edits, TopicKeywords
from topicserve_core.errors import (
    InvalidInput,
    NotFound,
    NotReady,
    TopicserveError,
    near_matches,
    quoted,
)
from topicserve_core.manifest import MAX_TOPICS, KeywordAction, Manifest, Topic, labels_of

_MAX_NAME_LENGTH = 200
_MAX_KEYWORD_WORDS = 6


@dataclass(frozen=True)
class EditedTopics:
    topics: list[Topic]
    # What became of each label that is gone: its new name, or None.
    label_changes: dict[str, str | None]
    # From the id of each merged topic to the id of the one that it joined.
    merged: dict[int, int]
    # The ids of the topics whose documents the edits are meant to move.
    touched: set[int]
    # The ids of the topics that each name in the edits was taken to mean.
    resolved_ids: dict[str, tuple[int, ...]]


def check_edits(manifest: Manifest, edits: Edits, documents: Sequence[Document]) -> Edits:
    """The edits, ready to queue. Raises whatever is wrong that needs no stored documents to see."""
    check_request(manifest, edits, documents)
    resolved_ids = edit_topics(manifest, edits, documents).resolved_ids
    return edits.model_copy(update={"resolved_ids": resolved_ids})


def check_request(manifest: Manifest, edits: Edits, documents: Sequence[Document]) -> None:
    """Everything but the edits of topics, which `edit_topics` checks as it makes them."""
    if not edits.kinds() and not documents:
        raise InvalidInput("The request has no edits. Give keywords, topics or documents.")
    if not manifest.checkpoint:
        raise NotReady(
            f"{manifest.reference} was trained with --keep-no-documents, so it cannot be "
            "fine-tuned. Train it again without that flag.",
            field="model",
        )
    ids = set()
    for index, document in enumerate(documents):
        field = f"documents[{index}]"
        if not is_wordlike(document.text):
            raise InvalidInput(f"{field} has no words.", field=f"{field}.text")
        if document.id in ids:
            raise InvalidInput(
                f"{field} repeats the id {quoted(document.id)}.", field=f"{field}.id"
            )
        ids |= {document.id} - {""}
        for label in document.labels:
            _name(label, f"{field}.labels")


def apply_queued_edits(
    manifest: Manifest, queued: Iterable[tuple[Edits, Sequence[Document]]]
) -> Manifest:
    """The manifest with the topics that it will have if these jobs go live."""
    for edits, documents in queued:
        with suppress(TopicserveError):
            edited = edit_topics(manifest, edits, documents).topics
            topics = (t.model_copy(update={"name": t.name or t.label}) for t in edited)
            manifest = manifest.model_copy(update={"topics": tuple(topics)})
    return manifest


def edit_topics(manifest: Manifest, edits: Edits, documents: Sequence[Document]) -> EditedTopics:
    editor = _Editor(manifest, edits.resolved_ids)
    editor.add(edits.add_topics)
    editor.change_keywords("remove", edits.remove_keywords, "remove_keywords")
    editor.change_keywords("ban", edits.ban_keywords, "ban_keywords")
    editor.change_keywords("add", edits.add_keywords, "add_keywords")
    editor.remove(edits.remove_topics)
    editor.merge(edits.merge_topics)
    editor.rename(edits.rename_topics)
    editor.learn_labels(documents)
    return editor.finish()


def current_label(label: str, labels: Sequence[str], changes: dict[str, str | None]) -> str:
    """What a new document's label means: callers may use an old name, or another letter case."""
    if label in labels:
        return label
    alike = [known for known in labels if known.casefold() == label.casefold()]
    if len(alike) == 1 and not changes.get(label):
        return alike[0]
    return changed_label(label, changes) or label


def changed_label(label: str, changes: dict[str, str | None]) -> str | None:
    """What became of a label, in any letter case. None if it was removed."""
    alike = [old for old in changes if old.casefold() == label.casefold()]
    return changes.get(alike[0] if len(alike) == 1 else label, label)


class _Editor:
    """Topics are keyed by their position: the manifest's first, then the added ones."""

    def __init__(self, manifest: Manifest, resolved_ids: dict[str, tuple[int, ...]]) -> None:
        self._manifest = manifest
        self._resolved_ids = dict(resolved_ids)
        self._topics = dict(enumerate(manifest.topics))
        self._added: dict[str, int] = {}
        self._keyword_actions: dict[tuple[int, str], KeywordAction] = {}
        self._label_changes: dict[str, str | None] = {}
        self._merged: dict[int, int] = {}
        self._touched: set[int] = set()

    def add(self, groups: TopicKeywords) -> None:
        for index, (given, _) in enumerate(groups):
            name = _name(given, field := f"add_topics[{index}].topic")
            if any(name in (topic.name, topic.label) for topic in self._topics.values()):
                raise InvalidInput(
                    f"There is already a topic or label {quoted(name)}. Use add_keywords for it.",
                    field=field,
                )
            self._added[name] = key = len(self._topics)
            self._topics[key] = Topic(name=name, label=name, added=True)
        self.change_keywords("add", groups, "add_topics")

    def change_keywords(self, action: KeywordAction, groups: TopicKeywords, name: str) -> None:
        for index, (reference, keywords) in enumerate(groups):
            keys = self._find(reference, f"{name}[{index}].topic")
            field = f"{name}[{index}].keywords"
            for keyword in _keywords(keywords, field):
                if action == "remove":
                    _require_keyword([self._topics[key] for key in keys], keyword, field)
                for key in keys:
                    if self._keyword_actions.setdefault((key, keyword.lower()), action) != action:
                        raise InvalidInput(
                            f"The request changes {quoted(keyword)} in two ways.", field=field
                        )
                    self._topics[key] = self._topics[key].with_keyword_edits({keyword: action})
            self._touched.update(keys)

    def remove(self, references: Sequence[str]) -> None:
        for index, reference in enumerate(references):
            for key in self._find(reference, f"remove_topics[{index}]"):
                self._drop(key, successor=None)

    def merge(self, pairs: Sequence[tuple[str, str]]) -> None:
        for index, (source, target) in enumerate(pairs):
            keys = self._find(source, f"merge_topics[{index}].topic")
            targets = self._find(target, field := f"merge_topics[{index}].into")
            into = max(targets, key=lambda key: self._topics[key].share)
            if into in (*keys, *self._added.values()) or set(keys) & set(self._merged.values()):
                raise InvalidInput(
                    "A topic can be merged only into another that the model has, and that stays.",
                    field=field,
                )
            for key in keys:
                self._merge(key, into)

    def _merge(self, key: int, into: int) -> None:
        source, target = self._topics[key], self._topics[into]
        moved: dict[str, KeywordAction] = dict.fromkeys(source.keywords, "add")
        self._topics[into] = target.with_keyword_edits(moved)
        self._merged[key] = into
        self._touched.add(into)
        self._drop(key, successor=target.label)

    def rename(self, pairs: Sequence[tuple[str, str]]) -> None:
        labels: dict[str | None, str] = {}
        names = {}
        for index, (reference, given) in enumerate(pairs):
            keys = self._find(reference, f"rename_topics[{index}].topic")
            new = _name(given, f"rename_topics[{index}].new_name")
            first = self._topics[keys[0]]
            if len(keys) == 1 and clean_name(reference) != first.label != first.name:
                names[keys[0]] = new
                continue
            labels[first.label] = new
            for key in keys:  # A label's topics are called "label: word, word, word".
                name = self._topics[key].name
                if name == first.label or name.startswith(f"{first.label}: "):
                    names[key] = new + name.removeprefix(first.label or "")
        label_count = len(labels_of(self._topics.values()))
        for key, topic in self._topics.items():
            label = labels.get(topic.label, topic.label)
            update = {"name": names.get(key, topic.name), "label": label}
            self._topics[key] = topic.model_copy(update=update)
        topics = self._topics.values()
        if len({t.name for t in topics}) < len(topics) or len(labels_of(topics)) < label_count:
            raise InvalidInput(
                "A new name is already a topic's or a label's. To join two, use merge_topics.",
                field="rename_topics",
            )
        renamed = {old: new for old, new in labels.items() if old is not None and old != new}
        self._label_changes = compose_renames(self._label_changes, {**renamed})

    def learn_labels(self, documents: Sequence[Document]) -> None:
        """A new label goes to the unlabelled topic of that name, or else to a new topic."""
        labels = labels_of(self._topics.values())
        changes = compose_renames(self._manifest.curation.label_changes, self._label_changes)
        named = {t.name: key for key, t in self._topics.items() if t.label is None}
        given = dict.fromkeys(label for document in documents for label in document.labels)
        for written in given:
            if (label := current_label(written, labels, changes)) not in labels:
                labels.append(label)
                key = named.get(label, -1 - len(self._topics))
                topic = self._topics.get(key, Topic())
                self._topics[key] = topic.model_copy(update={"label": label})

    def finish(self) -> EditedTopics:
        if not 2 <= len(self._topics) <= MAX_TOPICS:
            raise InvalidInput(
                f"The edits would leave {len(self._topics):,} topics, and a model has from 2 to "
                f"{MAX_TOPICS:,}."
            )
        ids = {key: topic.id for key, topic in enumerate(self._manifest.topics)}
        return EditedTopics(
            # As a new model has them. FANToM's weights are laid out in that order.
            topics=sorted(self._topics.values(), key=lambda topic: topic.label is None),
            label_changes=self._label_changes,
            merged={ids[key]: ids[into] for key, into in self._merged.items() if key in ids},
            touched={ids[key] for key in self._touched if key in ids},
            resolved_ids=self._resolved_ids,
        )

    def _find(self, reference: str, field: str) -> list[int]:
        """Every topic of this label, or else the topic of this name, or else that of this id."""
        name, topics = clean_name(reference), self._manifest.topics
        if name in self._added:
            keys = [self._added[name]]
        else:
            keys = (
                [key for key, topic in enumerate(topics) if topic.label == name]
                or [key for key, topic in enumerate(topics) if topic.name == name]
                or [
                    key
                    for key, topic in enumerate(topics)
                    if topic.id in self._resolved_ids.get(name, ())
                ]
                or [self._manifest.topic_index(reference, field=field)]
            )
            self._resolved_ids[name] = tuple(filter(None, (topics[key].id for key in keys)))
        if not (keys := [key for key in keys if key in self._topics]):
            raise InvalidInput(
                f"{quoted(reference)} is removed or merged by this same request.", field=field
            )
        return keys

    def _drop(self, key: int, successor: str | None) -> None:
        label = self._topics.pop(key).label
        self._touched.add(key)
        if label is not None and label not in labels_of(self._topics.values()):
            self._label_changes[label] = successor


def compose_renames(
    first: dict[str, str | None], second: dict[str, str | None]
) -> dict[str, str | None]:
    """The label changes that making `first` and then `second` comes to."""
    return second | {old: new and second.get(new, new) for old, new in first.items()}


def _require_keyword(topics: Sequence[Topic], keyword: str, field: str) -> None:
    present = [word for topic in topics for word in (*topic.keywords, *topic.banned_keywords)]
    edited = [word for topic in topics for word in topic.keyword_edits]
    if keyword.lower() not in [word.lower() for word in (*present, *edited)]:
        name = topics[0].name if len(topics) == 1 else topics[0].label
        raise NotFound(
            f"{quoted(name or '')} has no keyword {quoted(keyword)}. To keep a word out of a "
            "topic, ban it.",
            field=field,
            suggestions=near_matches(keyword, set(present)),
        )


def _name(text: str, field: str) -> str:
    if not 0 < len(name := clean_name(text)) <= _MAX_NAME_LENGTH:
        raise InvalidInput(f"{field} must have 1 to {_MAX_NAME_LENGTH} characters.", field=field)
    return name


def _keywords(texts: Sequence[str], field: str) -> Iterator[str]:
    if not texts:
        raise InvalidInput(f"{field} is empty. Give at least one keyword.", field=field)
    for text in texts:
        words = _name(text, field).split()
        if len(words) > _MAX_KEYWORD_WORDS or not is_wordlike(text):
            raise InvalidInput(
                f"{quoted(text)} is not a word, or a phrase of up to {_MAX_KEYWORD_WORDS} words.",
                field=field,
            )
        yield " ".join(words)
