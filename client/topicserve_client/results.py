"""What calls return: plain dataclasses, which `dataclasses.asdict` turns into dictionaries.

They are not frozen, because that doubles the cost of building one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")


class DocumentStatus(StrEnum):
    OK = "ok"
    ABSTAINED = "abstained"  # Its confidence is below `min_confidence`.
    NO_KNOWN_WORDS = "no_known_words"  # It has no topics and no labels.
    UNSPECIFIED = "unspecified"  # A status that is newer than this SDK.


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNSPECIFIED = "unspecified"  # A state that is newer than this SDK.


@dataclass(slots=True)
class TopicWeight:
    id: int
    name: str
    weight: float


@dataclass(slots=True)
class LabelScore:
    name: str
    score: float
    selected: bool = False  # Whether it applies. In a multi-label model, several can.


@dataclass(slots=True)
class WordWeight:
    word: str
    weight: float


@dataclass(slots=True)
class DocumentTopics:
    """The result for one document. Each list is strongest first."""

    id: str  # The id that the caller gave it, or "".
    status: DocumentStatus
    label: str | None  # None unless the status is OK and a labelled topic won.
    confidence: float
    calibrated: bool  # Whether `confidence` is a probability. Otherwise it only ranks.
    topics: list[TopicWeight]
    labels: list[LabelScore]
    known_word_share: float
    words: list[WordWeight]  # With `explain`: the words that drove the result.
    model: str
    version: int


@dataclass(slots=True)
class Author:
    id: str
    name: str
    document_count: int
    model: str
    version: int


@dataclass(slots=True)
class AuthorProfile(Author):
    """An author's interests, strongest first. One made from texts has no id and no name."""

    topics: list[TopicWeight]
    labels: list[LabelScore]
    words: list[WordWeight]


@dataclass(slots=True)
class AuthorMatch(Author):
    """An author, and why they match."""

    score: float  # Compares only within one reply.
    shared_topics: list[TopicWeight]
    shared_words: list[str]
    document_ids: list[str]  # The author's closest documents.


class Ranked(list[T]):
    """A list, best first, that also says which version made it."""

    def __init__(self, items: Iterable[T], model: str, version: int) -> None:
        super().__init__(items)
        self.model = model
        self.version = version


class AuthorMatches(Ranked[AuthorMatch]):
    """The closest authors."""

    # Names to exclude that the model does not know. A misspelt name excludes nobody.
    unknown_authors: list[str]


@dataclass(slots=True)
class DroppedEdits:
    """What the version that was live had, and the one that is now live lacks."""

    fine_tunes: dict[int, str]  # From each one's version to what it changed.
    restores_documents: bool  # Removed documents are back.
    restores_authors: bool


@dataclass(slots=True)
class Model:
    name: str
    live_version: int
    candidate_version: int | None
    dropped: DroppedEdits | None = None  # By the `promote` or `rollback` that returned this.


@dataclass(slots=True)
class Deletion:
    """What `delete_model` or `prune` took from the store."""

    model: str
    versions: list[int]
    file_count: int
    job_count: int  # Deleted with their model, or left without edits, warnings and error message.
    cancelled_jobs: list[str]
    interrupted_training: bool  # Its checkpoint was deleted.
    stale_versions: list[int]  # They remain, and still have removed documents or authors.


@dataclass(slots=True)
class ModelVersion:
    model: str
    version: int
    parent_version: int | None
    create_time: datetime
    kind: str  # "fantom" or "s2vntm".
    language: str
    labels: list[str]
    topic_count: int
    document_count: int
    author_count: int
    term_count: int
    calibrated: bool
    scores: dict[str, float]  # Measured on held-out documents.


@dataclass(slots=True)
class ModelDescription(ModelVersion):
    """One version, and where its model's aliases point."""

    live_version: int
    candidate_version: int | None


@dataclass(slots=True)
class Topic:
    id: int
    name: str
    label: str | None
    share: float  # Of the corpus.
    words: list[WordWeight]
    keywords: list[str]
    banned_keywords: list[str]
    model: str
    version: int


@dataclass(slots=True)
class JobResult:
    """The version that a job built, beside the one it was built on."""

    model: str
    version: int
    base_version: int
    live: bool  # If not, it is the candidate, and `reason` says why.
    reason: str
    before: dict[str, float]
    after: dict[str, float]
    moved_share: float  # Of held-out documents, between topics that the edits did not touch.
    warnings: list[str]


@dataclass
class JobStatus:
    """A fine-tune at one moment."""

    id: str
    model: str
    state: JobState
    stage: str
    progress: float  # From 0 to 1.
    no_worker: bool  # True while no worker is alive to run it.
    result: JobResult | None
    error: str
    create_time: datetime
    update_time: datetime

    @property
    def done(self) -> bool:
        return self.state in (JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED)
