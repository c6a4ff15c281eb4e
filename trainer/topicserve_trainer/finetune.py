"""Builds a new version from a stored one and some edits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from topicserve_core.corpus import Document, clean_names
from topicserve_core.editing import EditedTopics, check_edits, current_label, edit_topics, then
from topicserve_core.edits import Edits, FineTuneResult
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotReady, did_you_mean, near_matches, quoted
from topicserve_core.manifest import Assessment, Curation, Manifest, ModelInfo, labels_of
from topicserve_core.runtime import DeviceChoice
from topicserve_core.scoring import TopicScorer
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft, Store
from topicserve_trainer.build import Build, build_draft
from topicserve_trainer.checkpoint import Checkpoint
from topicserve_trainer.comparison import Answers, compare
from topicserve_trainer.curation import amend, correct, without_documents
from topicserve_trainer.describe import name_topics
from topicserve_trainer.guidance import Hints
from topicserve_trainer.loop import choose_training_device
from topicserve_trainer.progress import Progress, between, silent
from topicserve_trainer.scratch import scratch_folder
from topicserve_trainer.sentences.cache import SentenceCache
from topicserve_trainer.settings import TrainSettings


def fine_tune(
    store: Store,
    model: str,
    edits: Edits,
    documents: Sequence[Document] = (),
    *,
    job_id: str,
    candidate_only: bool = False,
    device: DeviceChoice = "auto",
    progress: Progress = silent,
) -> FineTuneResult:
    """Publish the edited version, and make it live unless it is worse.

    Run again with the same `job_id`, after a crash, it publishes nothing twice. `progress` is
    last called just before publishing, so raising from it cancels cleanly.
    """
    base = store.manifest(model)
    live = store.aliases(base.model).live
    manifest = _published_by(job_id, store, base.model)
    if manifest is None:
        check_edits(base, edits, documents)
        with scratch_folder() as folder:
            job = _FineTune(store, base, edits, documents, choose_training_device(device))
            draft = job.draft(folder, between(progress, 0.0, 0.95))
            progress("Publishing", 0.95)
            lineage = {"parent_version": base.version, "job_id": job_id}
            info = draft.info.model_copy(update=lineage)
            manifest = store.publish(base.model, replace(draft, info=info))
    elif "@" not in model:
        live = manifest.parent_version

    assessment = manifest.assessment or Assessment()
    reason = "The request asked for a candidate only." if candidate_only else assessment.reason
    if is_live := store.release(manifest, promote=not reason, replacing=live):
        reason = ""
    elif not reason:
        reason = "Another version went live while the job ran."
    return FineTuneResult(
        **assessment.model_dump() | {"reason": reason},
        version=manifest.version,
        base_version=manifest.parent_version or 0,
        live=is_live,
    )


def _published_by(job_id: str, store: Store, name: str) -> Manifest | None:
    """Jobs on a model run in order, so only the newest fine-tuned version can be this job's."""
    for version in reversed(store.versions(name)):
        try:
            manifest = store.manifest(f"{name}@{version}")
        except NotReady:
            continue
        if manifest.job_id:
            return manifest if manifest.job_id == job_id else None
    return None


class _FineTune:
    def __init__(
        self,
        store: Store,
        base: Manifest,
        edits: Edits,
        given: Sequence[Document],
        device: torch.device,
    ) -> None:
        self.base = base
        self.device = device
        self.only_renames = not given and edits.kinds() == {"rename_topics"}
        self.edited: EditedTopics = edit_topics(base, edits, given)
        self.bundle, self.checkpoint = store.bundle(base), store.checkpoint(base)
        self.sentences = None
        if self.checkpoint and base.input_kind == "word_pieces":
            self.sentences = SentenceCache(self.bundle.path, device).recall(self.checkpoint.path)
        self.engine = Engine(base, self.bundle, sentence_encoder=self.sentences)

        label_changes = then(base.curation.label_changes, self.edited.label_changes)
        labels = labels_of(self.edited.topics)
        stored, removed = without_documents(store.documents(base), edits.remove_documents)
        stored = amend(stored, self.edited.label_changes, ())
        given = [
            replace(
                d, labels=clean_names(current_label(n, labels, label_changes) for n in d.labels)
            )
            for d in given
        ]
        stored, self.fresh = correct(stored, given)
        self.documents: list[StoredDocument] = amend(stored, {}, edits.remove_authors)
        if all(document.held_out for document in self.documents):
            raise InvalidInput("The edits would leave no documents to train on.")
        self.curation = Curation(
            # A label that was removed and is now given again is the corpus's label once more.
            label_changes={k: v for k, v in label_changes.items() if v or k not in labels},
            removed_authors=clean_names([*base.curation.removed_authors, *edits.remove_authors]),
            removed_documents=clean_names([*base.curation.removed_documents, *removed]),
        )

    def draft(self, folder: Path, progress: Progress) -> Draft:
        assert self.checkpoint  # check_edits refuses a version without one.
        if self.only_renames:  # No answer should change, so nothing is trained.
            scores = self.base.scores
            info = self._finish(self.base.info(), Assessment(before=scores, after=scores))
            info = info.model_copy(update={"topics": tuple(self.edited.topics)})
            return Draft(info, self.bundle.path, self.checkpoint.path, self.documents)

        hints = Hints(self.fresh, self._follow_merges())
        build = build_draft(
            self.documents,
            self.edited.topics,
            TrainSettings(**self.base.settings),
            folder,
            device=self.device,
            progress=progress,
            parent=Checkpoint.read(self.checkpoint.path, self.base.topics, self.engine.analyzer),
            hints=hints,
            sentences=self.sentences,
        )
        progress("Comparing with the base version", 0.97)
        return replace(build.draft, info=self._finish(build.draft.info, self._assess(build)))

    def _finish(self, info: ModelInfo, assessment: Assessment) -> ModelInfo:
        topics = tuple(name_topics(info.topics))
        update = {"topics": topics, "curation": self.curation, "assessment": assessment}
        return info.model_copy(update=update)

    def _before(self, rows: Sequence[int]) -> Answers:
        scores = self.engine.score([self.documents[row].text for row in rows])
        return Answers(self.base.topics, scores.topics, scores.labels)

    def _follow_merges(self) -> dict[int, int]:
        """Relabel the documents of merged topics, and return the topic that each must go to."""
        if not self.edited.merged:
            return {}
        place = {topic.id: index for index, topic in enumerate(self.edited.topics)}
        old_label = {topic.id: topic.label for topic in self.base.topics}
        pinned = {}
        for row, winner in enumerate(self._before(range(len(self.documents))).winners().tolist()):
            if (target := self.edited.merged.get(winner)) is None:
                continue
            document, label = self.documents[row], self.edited.topics[place[target]].label
            if old_label[winner] in document.labels and row not in self.fresh:
                [document] = amend([document], {old_label[winner] or "": label}, ())
                self.documents[row] = document
            if not document.labels or label in document.labels:
                pinned[row] = place[target]
        return pinned

    def _assess(self, build: Build) -> Assessment:
        info = build.draft.info
        scorer = TopicScorer.of(info)

        def after(rows: Sequence[int]) -> Answers:
            return Answers(info.topics, *scorer(build.logits[np.array(rows, int)]))

        taught = [row for row in self.fresh if self.documents[row].labels]
        taught_labels = {label for row in taught for label in self.documents[row].labels}
        corrected = {topic.id for topic in info.topics if topic.label in taught_labels}
        held_out = [row for row, document in enumerate(self.documents) if document.held_out]
        assessment = compare(
            [self.documents[row] for row in held_out],
            self._before(held_out),
            after(held_out),
            label_changes=self.edited.label_changes,
            edited=self.edited.touched,
            corrected=corrected | set(self._before(taught).winners().tolist()),
        )

        warnings = list(build.warnings)
        for label in sorted(
            taught_labels - {*self.base.labels, *self.edited.label_changes.values()}
        ):
            if similar := near_matches(label, self.base.labels):
                warnings.append(f"{quoted(label)} is a new label.{did_you_mean(similar)}")
        trained = [row for row in taught if not self.documents[row].held_out]
        if trained:
            best = after(trained).labels.argmax(axis=1)
            pairs = zip(trained, best.tolist(), strict=True)
            if missed := sum(info.labels[i] not in self.documents[row].labels for row, i in pairs):
                warnings.append(
                    f"{missed:,} of the {len(trained):,} labelled documents trained on still get "
                    "another label: documents like them are labelled otherwise."
                )
        return assessment.model_copy(update={"warnings": tuple(warnings)})
