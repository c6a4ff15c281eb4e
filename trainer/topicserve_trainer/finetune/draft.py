"""The steps of a fine-tune, from a stored version and a request to the next version's draft."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
import torch

from topicserve_core.corpus import Document
from topicserve_core.corpus.document import text_digest
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.manifest import Assessment, Manifest
from topicserve_core.store.segments import StoredDocument, read_segments
from topicserve_core.store.store import Draft, Store
from topicserve_trainer.evaluation.validation import Validation, engine_logits
from topicserve_trainer.finetune.planning import learnt_digests, plan_fine_tune
from topicserve_trainer.finetune.promotion_gate import compare
from topicserve_trainer.finetune.random_sample import extend_sample
from topicserve_trainer.finetune.revision import Revision, revise
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.pipeline import Build, build_version
from topicserve_trainer.progress import Progress
from topicserve_trainer.topics.top_words import name_topics, without_erased_names
from topicserve_trainer.training.plan import TrainingPlan, Workspace
from topicserve_trainer.training.warm_start import Checkpoint


@dataclass(frozen=True)
class _Base:
    """The version that a fine-tune builds on, loaded."""

    manifest: Manifest
    bundle: Path
    checkpoint: Checkpoint
    documents: list[StoredDocument]
    sentences: SentenceCache | None
    engine: Engine

    @classmethod
    def load(cls, store: Store, manifest: Manifest, device: torch.device) -> Self:
        bundle, saved, sentences = store.bundle(manifest), store.checkpoint(manifest), None
        assert saved  # check_request refuses a version without one.
        if manifest.input_kind == "word_pieces":
            sentences = SentenceCache(bundle.path, device).recall(saved.path)
        engine = Engine(manifest, bundle, sentence_encoder=sentences)
        checkpoint = Checkpoint.read(saved.path, manifest.topics, engine.analyzer)
        return cls(manifest, bundle.path, checkpoint, store.documents(manifest), sentences, engine)

    def winners(self, documents: Sequence[Document]) -> list[int]:
        """The id of each document's top topic."""
        logits, _ = engine_logits(self.engine, [document.text for document in documents])
        return [self.manifest.topics[i].id for i in self.engine.scorer(logits)[0].argmax(axis=1)]


def draft_fine_tune(
    store: Store,
    manifest: Manifest,
    edits: Edits,
    sent: Sequence[Document],
    folder: Path,
    device: torch.device,
    progress: Progress,
) -> tuple[Draft, list[str]]:
    """The draft, with its assessment, and the warnings that its manifest must not keep."""
    base = _Base.load(store, manifest, device)
    elsewhere = _in_other_versions(store, base, edits.remove_documents)
    revision = revise(manifest, base.engine.analyzer, base.documents, edits, sent, elsewhere)
    if not sent and edits.kinds() == {"rename_topics"}:  # No answer should change.
        info = manifest.info().model_copy(update={"topics": tuple(revision.edited.topics)})
        draft = Draft(info, base.bundle, base.checkpoint.folder, revision.documents)
        assessment = Assessment(before=manifest.scores, after=manifest.scores)
    else:
        workspace = Workspace(folder, device, progress, base.sentences)
        draft, assessment = _train(base, revision, workspace)

    counts = {"documents": len(sent)} | {k: len(getattr(edits, k)) for k in sorted(edits.kinds())}
    update = {
        "topics": tuple(name_topics(draft.info.topics)),
        "curation": revision.curation,
        "assessment": assessment,
        "changes": ", ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count),
    }
    return replace(draft, info=draft.info.model_copy(update=update)), revision.private_warnings


def _train(base: _Base, revision: Revision, workspace: Workspace) -> tuple[Draft, Assessment]:
    learnt = learnt_digests(base.documents)
    labelled = [revision.documents[row] for row in revision.labelled]
    first_labels = [d for d in labelled if d.fold is None and text_digest(d.text) not in learnt]
    unlabelled = [document for document in base.documents if not document.labels]
    before = Validation.read(base.checkpoint.folder, base.documents, base.engine)
    new = Validation.by_engine(base.engine, first_labels)
    documents, refusal = extend_sample(revision.documents, new, unlabelled, base.engine, before)
    revision = replace(revision, documents=documents)

    winners = base.winners(documents if revision.edited.merged else [])
    plan = plan_fine_tune(base.manifest, base.documents, base.checkpoint, revision, winners)
    build = build_version(plan, workspace)

    workspace.progress("Comparing with the base version", 0.97)
    before += new
    assessment, validation = _compare(base, revision, plan, build, before)
    validation.write(workspace.checkpoint)
    warnings = [*refusal, *revision.warnings, *build.warnings, *_shortfalls(base, revision, build)]
    info = build.draft.info
    update = {
        "topics": without_erased_names(info.topics, _erased_terms(base, revision, build)),
        "patched_count": base.manifest.patched_count + len(labelled) if plan.patch_only else 0,
    }
    draft = replace(build.draft, info=info.model_copy(update=update))
    return draft, assessment.model_copy(update={"warnings": tuple(warnings)})


def _compare(
    base: _Base, revision: Revision, plan: TrainingPlan, build: Build, before: Validation
) -> tuple[Assessment, Validation]:
    assert plan.parent
    # Beside a warm start, a fold trained from scratch differs by chance and not by the edits.
    warm = plan.parent.starts
    cold = {d.text for d in build.validation.documents if warm and d.fold not in warm}
    labelled = [plan.documents[row] for row in revision.labelled]
    labels = {label for document in labelled for label in document.labels}
    topics = build.draft.info.topics
    assessment, validation = compare(
        base.manifest,
        before[np.array([document.text not in cold for document in before.documents], bool)],
        build.draft.info,
        build.validation,
        label_changes=revision.edited.label_changes,
        edited=revision.edited.touched,
        corrected={*base.winners(labelled), *(t.id for t in topics if t.label in labels)},
        relabelled={d.text for d in labelled if not revision.new_labels.isdisjoint(d.labels)},
    )
    if not revision.sent and revision.edits.kinds() == revision.edits.removals().kinds():
        assessment = assessment.model_copy(update={"reason": ""})  # A removal is never held back.
    return assessment, validation


def _shortfalls(base: _Base, revision: Revision, build: Build) -> list[str]:
    info, warnings = build.draft.info, []
    if base.manifest.calibrated and not info.calibrated:
        warnings.append("Confidence is no longer calibrated. Label 300 documents at random.")
    rows = np.flatnonzero(np.isin(build.dataset.rows, revision.labelled))
    if len(rows):
        best = TopicScorer.of(info)(build.logits[rows])[1].argmax(axis=1)
        if missed := int((build.dataset.labels[rows, best] == 0).sum()):
            warnings.append(
                f"{missed:,} of the {len(rows):,} labelled documents trained on still get "
                "another label: documents like them are labelled otherwise."
            )
    return warnings


def _erased_terms(base: _Base, revision: Revision, build: Build) -> set[str]:
    """The terms of removed or replaced texts that are now too rare to show."""
    if not revision.named:
        return set()
    analyzer, dataset = base.engine.analyzer, build.dataset
    held = analyzer.vocabulary.counts(analyzer.word_ids([d.text for d in revision.named])).term_ids
    terms = set(map(analyzer.vocabulary.term, np.unique(held).tolist()))
    return terms.difference(compress(dataset.vocabulary.terms, dataset.public))


def _in_other_versions(store: Store, base: _Base, ids: Sequence[str]) -> list[StoredDocument]:
    """Those of these documents that only a candidate, or a version that was rolled back, has."""
    if not (unknown := set(ids).difference(document.id for document in base.documents)):
        return []
    name, manifest = base.manifest.model, base.manifest
    others = filter(None, map(store.reader(name), set(store.versions(name)) - {*manifest.lineage}))
    keys = {key for other in others for key in other.segments} - {*manifest.segments}
    return [d for d in read_segments(store.objects, keys) if d.id in unknown]
