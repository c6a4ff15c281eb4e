"""Compares a fine-tuned version with those before it, and decides whether it may go live."""

import math
from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.intervals import MIN_SCORED
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.manifest import NEW_TOPIC, Assessment, ModelInfo
from topicserve_trainer.data.corpus import indicator
from topicserve_trainer.evaluation.scores import label_scores, truth_of
from topicserve_trainer.evaluation.validation import Validation

# With labels, a fall in accuracy counts if it is this large and this many standard errors.
_ACCURACY_FALL = 0.01
_STANDARD_ERRORS = 1.65
# Without, this share of documents may move between topics that the request did not touch.
_MOVED_SHARE = 0.10
# Either way, the topics that the request gives keywords may take this share from the others.
_TAKEN_SHARE = 0.50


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
    Corrections excuse no fall in accuracy, and the `relabelled` texts cannot vouch for themselves.
    """
    before, rows = before.shared_with(after)
    if not len(before):
        return Assessment(), after
    (old, old_scores), (new, scores) = _answers(base, before), _answers(info, after[rows])
    touched = [*edited, *corrected, NEW_TOPIC]
    moved_share = float(np.mean((old != new) & ~np.isin(old, touched) & ~np.isin(new, touched)))

    truth = truth_of(before, info)
    now_called = [[label_changes.get(label, label) or ""] for label in base.labels]
    renaming = indicator(now_called, info.labels).toarray()
    old_scores = old_scores @ renaming
    # An added topic is meant to take documents that carry some other label.
    added = np.array([topic.id == NEW_TOPIC and topic.added for topic in info.topics])
    is_taken = added[TopicScorer.of(info)(after.logits[rows])[0].argmax(axis=1)]
    scored = before.is_scored & ~is_taken
    edited_labels = {topic.label for topic in info.topics if topic.id in edited}
    judged = scored & ~truth[:, [label in edited_labels for label in info.labels]].any(axis=1)
    judged &= [document.text not in relabelled for document in before.documents]

    reason = ""
    if judged.sum() >= MIN_SCORED:
        # Each version is also held to the best before it, or many small falls would all pass.
        was, now = _best_labels(old_scores), _best_labels(scores)
        renamed = np.append(_best_labels(renaming), -1)[before.best_labels]
        best = np.where(before.best_labels < 0, was, renamed)
        was_right, best_right, right = (_is_right(x, truth)[judged] for x in (was, best, now))
        reason = _fall(was_right, right, "") or _fall(best_right, right, " at its best")
        # Whoever promotes a version that was held back has accepted its accuracy.
        if not reason and best_right.sum() > right.sum():
            after = replace(after, best_labels=after.best_labels.copy())
            after.best_labels[rows[judged]] = best[judged]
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
    old_figures, figures = (
        {"held_out_documents": len(before), **label_scores(matrix[scored], truth[scored])}
        for matrix in (old_scores, scores)
    )
    verdict = Assessment(reason=reason, before=old_figures, after=figures, moved_share=moved_share)
    return verdict, after


def _answers(info: ModelInfo, validation: Validation) -> tuple[Ints, Floats]:
    """The id of each document's heaviest topic, and its label scores."""
    weights, scores = TopicScorer.of(info)(validation.logits)
    ids = np.array([topic.id for topic in info.topics])[weights.argmax(axis=1)]
    return np.where(validation.readable, ids, NEW_TOPIC), scores * validation.readable[:, None]


def _best_labels(scores: Floats) -> Ints:
    """-1 where no label has a score."""
    return np.asarray(np.pad(scores, ((0, 0), (1, 0))).argmax(axis=1) - 1)


def _is_right(labels: Ints, truth: Mask) -> Mask:
    return np.asarray(truth[np.arange(len(labels)), labels] & (labels >= 0))


def _fall(was: Mask, now: Mask, when: str) -> str:
    """Why accuracy counts as having fallen (McNemar's test), or nothing."""
    lost, won = (was & ~now).sum(), (now & ~was).sum()
    if lost - won <= max(_ACCURACY_FALL * len(was), _STANDARD_ERRORS * math.sqrt(lost + won)):
        return ""
    return (
        f"Accuracy fell from {was.mean():.3f}{when} to {now.mean():.3f} on {len(was):,} held-out "
        "documents whose topics the request did not edit."
    )
