"""Compares a fine-tuned version with its base, and decides whether it may go live."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from topicserve_core.arrays import Floats, Ints
from topicserve_core.corpus import Document
from topicserve_core.manifest import NEW_TOPIC, Assessment, Topic, labels_of
from topicserve_trainer.calibration import LEAST_LABELLED_DOCUMENTS
from topicserve_trainer.metrics import is_right, label_scores
from topicserve_trainer.whole import indicator

# With labels, a fall in accuracy counts if it is this large and this many standard errors.
_ACCURACY_FALL = 0.01
_STANDARD_ERRORS = 2.0
# Without, this share of documents may move between topics that the request did not touch.
_MOVED_SHARE = 0.10
# Either way, the topics that the request gives keywords may take this share from the others.
_TAKEN_SHARE = 0.50


@dataclass(frozen=True)
class Answers:
    """One version's answers for the compared documents."""

    topics: Sequence[Topic]
    weights: Floats  # [documents, topics]
    labels: Floats  # [documents, labels]

    def winners(self) -> Ints:
        """The id of each document's heaviest topic."""
        ids: Ints = np.array([topic.id for topic in self.topics])[self.weights.argmax(axis=1)]
        return ids


def compare(
    documents: Sequence[Document],
    before: Answers,
    after: Answers,
    *,
    label_changes: Mapping[str, str | None],
    edited: Set[int],
    corrected: Set[int],
) -> Assessment:
    """`edited` topics were named by the request; `corrected` ones gained or lost its documents.

    Corrections are meant to make labels better, so they excuse no fall in accuracy.
    """
    if not documents:
        return Assessment()
    old, new = before.winners(), after.winners()
    touched = [*edited, *corrected, NEW_TOPIC]
    moved_share = float(np.mean((old != new) & ~np.isin(old, touched) & ~np.isin(new, touched)))

    labels = labels_of(after.topics)
    truth = indicator([document.labels for document in documents], labels).toarray() > 0
    now_called = [[label_changes.get(label, label) or ""] for label in labels_of(before.topics)]
    old_scores = before.labels @ indicator(now_called, labels).toarray()
    # An added topic is meant to take documents that carry some other label.
    added = [topic.id == NEW_TOPIC and topic.added for topic in after.topics]
    is_taken = np.array(added)[after.weights.argmax(axis=1)]
    scored = truth.any(axis=1) & ~is_taken
    edited_labels = {topic.label for topic in after.topics if topic.id in edited}
    judged = scored & ~truth[:, [label in edited_labels for label in labels]].any(axis=1)

    reason = ""
    if judged.sum() >= LEAST_LABELLED_DOCUMENTS:
        was, now = (is_right(s[judged], truth[judged]) for s in (old_scores, after.labels))
        lost, won = (was & ~now).sum(), (now & ~was).sum()
        if lost - won > max(_ACCURACY_FALL * len(was), _STANDARD_ERRORS * math.sqrt(lost + won)):
            reason = (
                f"Accuracy fell from {was.mean():.3f} to {now.mean():.3f} on {len(was):,} held-out "
                "documents whose topics the request did not edit."
            )
    elif moved_share > _MOVED_SHARE:
        reason = (
            f"{moved_share:.0%} of the held-out documents moved between topics that the request "
            f"did not touch; the limit is {_MOVED_SHARE:.0%}."
        )

    taken_share = np.mean(is_taken | (np.isin(new, [*edited]) & ~np.isin(old, [*edited])))
    if not reason and taken_share > _TAKEN_SHARE:
        reason = (
            f"The edited topics took {taken_share:.0%} of the held-out documents from the others; "
            f"the limit is {_TAKEN_SHARE:.0%}. Their keywords may be too common."
        )

    def scores(label_matrix: Floats) -> dict[str, float]:
        counts = {"held_out_documents": len(documents), "held_out_labelled": float(scored.sum())}
        return counts | (label_scores(label_matrix[scored], truth[scored]) if scored.any() else {})

    return Assessment(
        reason=reason,
        before=scores(old_scores),
        after=scores(after.labels),
        moved_share=moved_share,
    )
