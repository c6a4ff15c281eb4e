"""The manifest: the description of one version, which lists all of its files."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from topicserve_core.corpus import clean_name
from topicserve_core.errors import NotFound, NotReady, near_matches, quoted
from topicserve_core.record import Record
from topicserve_core.store.migrate import upgrade_manifest

FORMAT_VERSION = 2
# The id of a topic until the store gives it one.
NEW_TOPIC = 0
MAX_TOPICS = 2_000

# Paths in a manifest cannot lead out of the store, or out of a local copy.
_PART = r"[A-Za-z0-9_][A-Za-z0-9._-]*"
_FileName = Annotated[str, Field(pattern=f"^{_PART}$")]
_Key = Annotated[str, Field(pattern=f"^{_PART}(/{_PART})*$")]

KeywordAction = Literal["add", "remove", "ban"]
# A version and its ancestors, each with its changes: "" for a training, and None if not known.
Lineage = dict[int, str | None]


class Topic(Record):
    id: int = NEW_TOPIC
    # Empty until a topic with no label has been trained, and so has words to be named after.
    name: str = ""
    label: str | None = None
    keywords: tuple[str, ...] = ()
    banned_keywords: tuple[str, ...] = ()
    # What fine-tunes did, for a retrain to do again: add this topic, or edit these keywords.
    added: bool = False
    keyword_edits: dict[str, KeywordAction] = {}
    # What training found: its share of the corpus, its words, and words that could steer it.
    share: float = 0.0
    words: tuple[tuple[str, float], ...] = ()
    suggestions: tuple[tuple[str, float], ...] = ()

    def with_keyword_edits(self, edits: Mapping[str, KeywordAction]) -> Self:
        """Each edit replaces whatever the keyword was before, in any letter case."""
        edited = {keyword.lower() for keyword in edits}

        def after(words: Iterable[str], action: KeywordAction) -> tuple[str, ...]:
            kept = (word for word in words if word.lower() not in edited)
            return (*kept, *(word for word in edits if edits[word] == action))

        earlier = {k: v for k, v in self.keyword_edits.items() if k.lower() not in edited}
        return self.model_copy(
            update={
                "keywords": after(self.keywords, "add"),
                "banned_keywords": after(self.banned_keywords, "ban"),
                "keyword_edits": {**earlier, **edits},
            }
        )


def labels_of(topics: Iterable[Topic]) -> list[str]:
    """The distinct labels, in the order of every array of label scores."""
    return list(dict.fromkeys(topic.label for topic in topics if topic.label is not None))


class Curation(Record):
    """What fine-tunes changed, beyond documents and topics, so that a retrain can do the same."""

    # From a label as the corpus or seeds file spells it, to what it is now; None if removed.
    label_changes: dict[str, str | None] = {}
    # Digests, so that nothing of what was removed can be read here.
    removed_authors: tuple[str, ...] = ()
    removed_documents: tuple[str, ...] = ()
    # Of a removed document's id, each with a sketch of its text, to know it when lightly edited.
    removed_ids: dict[str, str] = {}

    @property
    def document_tombstones(self) -> set[str]:
        return {*self.removed_documents, *self.removed_ids}

    @property
    def tombstones(self) -> set[str]:
        return {*self.document_tombstones, *self.removed_authors}


class Assessment(Record):
    """How a fine-tuned version compares with its base. JobResult describes each field."""

    reason: str = ""
    before: dict[str, float] = {}
    after: dict[str, float] = {}
    moved_share: float = 0.0
    warnings: tuple[str, ...] = ()


class Source(Record):
    """A whole file in the store, and the delta to apply to it, if any."""

    key: _Key
    checksum: str
    delta: _Key | None = None


class Files(Record):
    """A folder in the store, and the SHA-256 of each file in it."""

    folder: _Key
    checksums: dict[_FileName, str]
    # The files that are not whole in the folder, since they come from an earlier version's.
    shared: dict[_FileName, Source] = {}

    def source(self, name: str) -> Source:
        own = Source(key=f"{self.folder}/{name}", checksum=self.checksums[name])
        return self.shared.get(name, own)

    @property
    def keys(self) -> dict[str, str]:
        """The key of each file in the store, or of its delta."""
        sources = {name: self.source(name) for name in self.checksums}
        return {name: source.delta or source.key for name, source in sources.items()}


class ModelInfo(Record):
    """What the trainer says of a version."""

    kind: Literal["fantom", "s2vntm"]
    # What the encoder reads. With word pieces, the bundle has a sentence encoder for them.
    input_kind: Literal["terms", "word_pieces"] = "terms"
    language: str
    # In the order of the encoder's outputs.
    topics: tuple[Topic, ...]
    # Calibrates confidence: see TopicScorer.
    temperature: float = 1.0
    spread_power: float = 0.0
    calibrated: bool = False
    # Multi-label models only (see MultiLabelScorer): each label's decision threshold, the weight of
    # the softmax normaliser that is subtracted from each label's logit, and a bias.
    thresholds: tuple[float, ...] = ()
    normaliser_weight: float = 1.0
    label_offset: float = 0.0
    scores: dict[str, float] = {}
    document_count: int
    author_count: int = 0
    term_count: int
    settings: dict[str, Any]
    libraries: dict[str, str] = {}
    # One entry for each validation during training.
    history: tuple[dict[str, float], ...] = ()
    curation: Curation = Curation()
    parent_version: int | None = None
    # The fine-tune job that built it.
    job_id: str | None = None
    # What it changed, in words that quote no document or author: "2 corrections, 1 removed author".
    changes: str = ""
    assessment: Assessment | None = None
    # How many corrections have been patched in since the weights were last trained.
    patched_count: int = 0

    @property
    def labels(self) -> list[str]:
        return labels_of(self.topics)

    @property
    def is_fine_tune(self) -> bool:
        return bool(self.parent_version and (self.job_id or self.changes or self.assessment))

    @property
    def multi_label(self) -> bool:
        return bool(self.thresholds)

    def topic_index(self, reference: str, *, field: str = "topic") -> int:
        """The position in `topics` of the topic with this name, or else this id."""
        names = [topic.name for topic in self.topics]
        for keys in (names, [str(topic.id) for topic in self.topics]):
            if clean_name(reference) in keys:
                return keys.index(clean_name(reference))
        raise NotFound(
            f"The model has no topic {quoted(reference)}.",
            field=field,
            suggestions=near_matches(reference, names),
        )


class Manifest(ModelInfo):
    """What the trainer says of a version, and what the store adds when it publishes it."""

    format_version: int = FORMAT_VERSION
    model: str
    version: int
    created: datetime
    # The model's counter, so that no id is used twice, even after a rollback.
    next_topic_id: int
    lineage: Lineage = {}
    # The number of the alias log's last entry when it was published. Only later ones can name it.
    log_position: int = 0
    bundle: Files
    # What a fine-tune starts from. Both are empty if the model keeps no documents.
    checkpoint: Files | None = None
    segments: tuple[_Key, ...] = ()

    @property
    def reference(self) -> str:
        return f"{self.model}@{self.version}"

    def needed_keys(self) -> set[str]:
        """Every file that it needs."""
        keys = set(self.segments)
        for files in filter(None, (self.bundle, self.checkpoint)):
            keys |= {*files.keys.values(), *(source.key for source in files.shared.values())}
        return keys

    def info(self) -> ModelInfo:
        return ModelInfo(**{field: getattr(self, field) for field in ModelInfo.model_fields})

    @classmethod
    def parse(cls, data: bytes, reference: str) -> Self:
        try:
            fields = json.loads(data)
            if fields["format_version"] > FORMAT_VERSION:
                raise NotReady(
                    f"{reference} has format version {fields['format_version']}, and this "
                    f"topicserve reads up to {FORMAT_VERSION}. Upgrade topicserve."
                )
            return cls.model_validate(upgrade_manifest(fields))
        except (ValueError, KeyError, TypeError):
            raise NotReady(f"The manifest of {reference} is damaged.") from None
