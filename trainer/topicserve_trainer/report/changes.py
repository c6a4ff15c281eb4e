"""What changed from the parent version."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from topicserve_core.corpus.document import text_digest
from topicserve_core.engine import Engine
from topicserve_core.errors import NotFound, NotReady
from topicserve_core.inference.runtime import Device
from topicserve_core.intervals import MIN_SCORED
from topicserve_core.manifest import NEW_TOPIC, Manifest, Topic
from topicserve_core.store.store import Store
from topicserve_trainer.evaluation.comparison import Comparison
from topicserve_trainer.evaluation.predictions import classification_metrics
from topicserve_trainer.evaluation.validation import Validation

_TOP_WORDS = 10
# A word that only slips a few places has not left.
_NEAR_TOP_WORDS = 20
_NOTABLE_SHARE = 0.005
_MOVES = 8


class Difference(NamedTuple):
    added: list[str]
    removed: list[str]


@dataclass(frozen=True)
class TopicChange:
    """A new topic has no `before`, and a removed one no `after`."""

    before: Topic | None
    after: Topic | None
    keywords: Difference
    banned: Difference
    words: Difference

    @property
    def shift(self) -> float:
        return (self.after.share if self.after else 0) - (self.before.share if self.before else 0)

    @property
    def edited(self) -> bool:
        old, new = self.before, self.after
        renamed = not old or not new or (old.name, old.label) != (new.name, new.label)
        return renamed or any((*self.keywords, *self.banned))


class Move(NamedTuple):
    source: Topic
    target: Topic
    documents: int


@dataclass
class Changes:
    # None if it was pruned or is damaged, which leaves only what a fine-tune recorded.
    parent: Manifest | None = None
    # Each measure before and after, on the same held-out documents.
    scores: dict[str, tuple[float, float]] = field(default_factory=dict)
    topics: list[TopicChange] = field(default_factory=list)
    # How many held-out documents both versions read, how many changed topic, and the top moves.
    compared: int = 0
    moved: int = 0
    moves: list[Move] = field(default_factory=list)


def changes_from_parent(
    store: Store, manifest: Manifest, validation: Validation, device: Device
) -> Changes | None:
    """`validation` is this version's."""
    if manifest.parent_version is None:
        return None
    changes = Changes()
    if assessment := manifest.assessment:  # It allows for labels that were renamed or merged.
        changes.scores = _paired(assessment.before, assessment.after)
    try:
        changes.parent = parent = store.manifest(f"{manifest.model}@{manifest.parent_version}")
        sources, targets = ({t.id: t for t in version.topics} for version in (parent, manifest))
        changes.topics = _topic_changes(sources, targets)
        parent_engine = Engine.open(store, parent.reference, device)
        before = Validation.stored(store, parent, validation.documents, parent_engine)
        learnt = {text_digest(d.text) for d in store.stream_documents(parent) if d.labels}
        unseen = [d for d in validation.documents if text_digest(d.text) not in learnt]
        before += Validation.by_engine(parent_engine, unseen if parent.segments else [])
    except (NotFound, NotReady):
        return changes
    comparison = Comparison(parent, before, manifest, validation)
    if not assessment and comparison.before.is_scored.sum() >= MIN_SCORED:
        old = classification_metrics(comparison.old, comparison.before.documents)
        new = classification_metrics(comparison.new, comparison.before.documents)
        changes.scores = _paired(old.model_dump(), new.model_dump())
    ids = zip(comparison.old_ids.tolist(), comparison.new_ids.tolist(), strict=True)
    pairs = Counter(pair for pair in ids if NEW_TOPIC not in pair)
    moves = [Move(sources[a], targets[b], n) for (a, b), n in pairs.most_common() if a != b]
    changes.compared, changes.moved = pairs.total(), sum(move.documents for move in moves)
    changes.moves = moves[:_MOVES]
    return changes


def _paired(before: dict[str, float], after: dict[str, float]) -> dict[str, tuple[float, float]]:
    return {
        name: (before[name], after[name])
        for name in ("accuracy", "macro_f1", "calibration_error")
        if before.get(name) is not None and after.get(name) is not None
    }


def _topic_changes(old: dict[int, Topic], new: dict[int, Topic]) -> list[TopicChange]:
    """Edits come first, and then the largest shifts in size."""
    changes = [_compare(old.get(id), new.get(id)) for id in old | new]
    notable = [c for c in changes if c.edited or any(c.words) or abs(c.shift) >= _NOTABLE_SHARE]
    return sorted(notable, key=lambda change: (not change.edited, -abs(change.shift)))


def _compare(before: Topic | None, after: Topic | None) -> TopicChange:
    old, new = before or Topic(), after or Topic()
    old_words, new_words = ([word for word, _ in t.words[:_NEAR_TOP_WORDS]] for t in (old, new))
    return TopicChange(
        before,
        after,
        keywords=_difference(old.keywords, new.keywords),
        banned=_difference(old.banned_keywords, new.banned_keywords),
        words=_difference(old_words, new_words, _TOP_WORDS),
    )


def _difference(old: Sequence[str], new: Sequence[str], first: int | None = None) -> Difference:
    return Difference(
        [word for word in new[:first] if word not in old],
        [word for word in old[:first] if word not in new],
    )
