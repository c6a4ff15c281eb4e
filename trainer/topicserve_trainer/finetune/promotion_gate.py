"""Compares a fine-tuned version with those before it, and decides whether it may go live."""

import math
from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from topicserve_core.intervals import MIN_SCORED
from topicserve_core.io.arrays import Mask
from topicserve_core.manifest import NEW_TOPIC, Assessment, ModelInfo
from topicserve_trainer.evaluation.comparison import Comparison
from topicserve_trainer.evaluation.metrics import best_labels, is_correct, label_scores, multi_hot
from topicserve_trainer.evaluation.validation import Validation

# With labels, a fall in accuracy counts if it is this large and this many standard errors.
_MIN_ACCURACY_DROP = 0.01
_STANDARD_ERRORS = 1.65
# Without labels, this share of documents may move between topics that the request did not touch.
_MAX_MOVED_SHARE = 0.10
# Either way, the topics that the request gives keywords may take this share from the others.
_MAX_TAKEN_SHARE = 0.50


def compare(
    base: ModelInfo,
    before: Validation,
    info: ModelInfo,
    after: Validation,
    *,
    label_changes: Mapping[str, str | None],
    edited: Set[int],
    corrected: Set[int],
    relabelled: Set[str] = frozenset(),
) -> tuple[Assessment, Validation]:
    """The verdict, and `after` with the best version's labels, for the next comparison.

    `edited` topics were named by the request; `corrected` ones gained or lost its documents.
    Accuracy is gated on all documents but those of `edited` topics and the `relabelled` texts.
    """
    comparison = Comparison(base, before, info, after)
    before, old, new = comparison.before, comparison.old_ids, comparison.new_ids
    if not len(before):
        return Assessment(), after
    touched = [*edited, *corrected, NEW_TOPIC]
    moved_share = float(np.mean((old != new) & ~np.isin(old, touched) & ~np.isin(new, touched)))

    truth = before.truth(info)
    renaming = multi_hot(([label_changes.get(x, x) or ""] for x in base.labels), info.labels)
    old_scores, scores = comparison.old.scores @ renaming, comparison.new.scores
    # An added topic is meant to take documents that carry some other label.
    added = np.array([topic.id == NEW_TOPIC and topic.added for topic in info.topics])
    is_taken = added[comparison.new.topics] & (comparison.new.topics >= 0)
    scored = before.is_scored & ~is_taken
    edited_labels = {topic.label for topic in info.topics if topic.id in edited}
    gated = scored & ~truth[:, [label in edited_labels for label in info.labels]].any(axis=1)
    gated &= [document.text not in relabelled for document in before.documents]

    reason = ""
    if gated.sum() >= MIN_SCORED:
        # Also compare with the best earlier version, or many small drops would all pass.
        was, now = best_labels(old_scores), best_labels(scores)
        renamed = np.append(best_labels(renaming), -1)[before.best_labels]
        best = np.where(before.best_labels < 0, was, renamed)
        was_right, best_right, right = (is_correct(x, truth)[gated] for x in (was, best, now))
        reason = _regression(was_right, right, "") or _regression(best_right, right, " at its best")
        # Whoever promotes a version that was held back has accepted its accuracy.
        if not reason and best_right.sum() > right.sum():
            after = replace(after, best_labels=after.best_labels.copy())
            after.best_labels[comparison.rows[gated]] = best[gated]
    elif moved_share > _MAX_MOVED_SHARE:
        reason = (
            f"{moved_share:.0%} of the held-out documents moved between topics that the request "
            f"did not touch; the limit is {_MAX_MOVED_SHARE:.0%}."
        )

    taken_share = np.mean(is_taken | (np.isin(new, [*edited]) & ~np.isin(old, [*edited])))
    if not reason and taken_share > _MAX_TAKEN_SHARE:
        reason = (
            f"The edited topics took {taken_share:.0%} of the held-out documents from the others; "
            f"the limit is {_MAX_TAKEN_SHARE:.0%}. Their keywords may be too common."
        )
    old_figures, figures = (
        {"held_out_documents": len(before), **label_scores(matrix[scored], truth[scored])}
        for matrix in (old_scores, scores)
    )
    verdict = Assessment(reason=reason, before=old_figures, after=figures, moved_share=moved_share)
    return verdict, after


def _regression(was: Mask, now: Mask, when: str) -> str:
    """The reason to hold the version back if accuracy fell (McNemar's test), or else empty."""
    lost, won = (was & ~now).sum(), (now & ~was).sum()
    if lost - won <= max(_MIN_ACCURACY_DROP * len(was), _STANDARD_ERRORS * math.sqrt(lost + won)):
        return ""
    return (
        f"Accuracy fell from {was.mean():.3f}{when} to {now.mean():.3f} on {len(was):,} held-out "
        "documents whose topics the request did not edit."
    )
