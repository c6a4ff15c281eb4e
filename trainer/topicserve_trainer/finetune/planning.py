"""Decides how a revision is trained: by a patch, from the parent's weights, or from scratch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from topicserve_core.corpus.document import text_digest
from topicserve_core.manifest import Manifest
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.finetune.corrections import relabel
from topicserve_trainer.finetune.revision import Revision
from topicserve_trainer.training.plan import FineTuneTargets, TrainingPlan
from topicserve_trainer.training.warm_start import Checkpoint

# This many documents, of several labels, should generalise to unlabelled ones.
_MIN_TO_GENERALISE = 30
# Fewer labels than this are patched in, until so many patches are waiting to be trained on.
_MIN_TRAINED, _MAX_PATCHED = 10, 50
# Adding or removing this share of the documents, with no labels, leaves the weights alone.
_SMALL_SHARE = 0.01
_MAX_DISTILLED = 8_000


def plan_fine_tune(
    base: Manifest,
    stored: Sequence[StoredDocument],
    parent: Checkpoint,
    revision: Revision,
    winners: Sequence[int],
) -> TrainingPlan:
    """For a merge, `winners` has the id of each revised document's heaviest topic in the base."""
    documents, merged = _follow_merges(base, revision, winners)
    settings, topics = TrainSettings(**base.settings), revision.edited.topics
    labelled = [revision.documents[row] for row in revision.labelled]
    label_count = len({document.text for document in labelled})
    labels = {label for document in labelled for label in document.labels}
    generalises = label_count >= _MIN_TO_GENERALISE and len(labels) > 1
    # Labels that are mostly new divide the corpus anew, and the old weights are in the way.
    reinitialize = generalises and len(revision.new_labels) > len(base.labels)
    patch_only = (
        revision.edits.kinds() <= {"rename_topics", "remove_documents", "remove_authors"}
        and not revision.new_labels
        and label_count < _MIN_TRAINED
        and (not label_count or base.patched_count + label_count < _MAX_PATCHED)
        and len({documents[row].text for row in revision.sent}) + revision.removed_count
        < max(_MIN_TO_GENERALISE, _SMALL_SHARE * len(stored))
    )

    # Distil only the documents that no label or seed anchors. After a merge, distil them all.
    is_held = settings.kind == "s2vntm" or generalises
    loose = [
        row
        for row, document in enumerate(documents)
        if not document.held_out and (merged or not (is_held or document.labels))
    ]
    distils = not (patch_only or reinitialize) and any(topic.id for topic in topics)
    learnt = {(document.text, document.labels) for document in stored if not document.held_out}
    targets = FineTuneTargets(
        sent=revision.sent,
        unlearnt=[
            r for r in revision.labelled if (documents[r].text, documents[r].labels) not in learnt
        ],
        merged=merged,
        distilled=loose[:: len(loose) // _MAX_DISTILLED + 1] if distils else (),
        removed_keywords=[word for _, words in revision.edits.remove_keywords for word in words],
    )
    starts = {} if reinitialize else _warm_starts(stored, documents, parent.folds)
    parent = replace(parent, starts=starts)
    return TrainingPlan(documents, topics, settings, parent, targets, patch_only)


def learnt_digests(documents: Sequence[StoredDocument]) -> set[bytes]:
    """The texts whose labels the served model was trained on."""
    return {text_digest(d.text) for d in documents if d.labels and not d.held_out}


def _warm_starts(
    stored: Sequence[StoredDocument], documents: Sequence[StoredDocument], saved: set[int]
) -> dict[int | None, int | None]:
    """For each fold that has one, a model of the parent that has learnt none of its labels."""
    learnt = learnt_digests(stored)
    old_fold = {text_digest(d.text): d.fold for d in stored if d.fold is not None}
    learnt_in: defaultdict[int, set[int | None]] = defaultdict(set)
    for document in documents:
        if document.fold is not None:
            digest = text_digest(document.text)
            learnt_in[document.fold].update([old_fold.get(digest)] if digest in learnt else [])
    usable = (fold for fold, old_folds in learnt_in.items() if old_folds <= {fold} & saved)
    return {fold: fold if fold in saved else None for fold in (None, *usable)}


def _follow_merges(
    base: Manifest, revision: Revision, winners: Sequence[int]
) -> tuple[list[StoredDocument], dict[int, int]]:
    """The documents with merged topics' labels changed, and the topic that each must go to."""
    documents, topics, merges = (
        list(revision.documents),
        revision.edited.topics,
        revision.edited.merged,
    )
    place = {topic.id: index for index, topic in enumerate(topics)}
    old_label = {topic.id: topic.label for topic in base.topics}
    targets = merges | {target: target for target in merges.values()}
    sent, moved = set(revision.sent), {}
    for row, winner in enumerate(winners):
        if (target := targets.get(winner)) is None:
            continue
        label = topics[place[target]].label
        if winner in merges and row not in sent:
            documents[row] = relabel(documents[row], {old_label[winner] or "": label})
        if not documents[row].labels or label in documents[row].labels:
            moved[row] = place[target]
    return documents, moved
