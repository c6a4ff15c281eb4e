"""Builds a new version from a stored one and some edits."""

from collections.abc import Sequence
from dataclasses import replace

from topicserve_core.corpus import Document
from topicserve_core.edits.apply import check_edits
from topicserve_core.edits.schema import Edits, FineTuneResult
from topicserve_core.errors import NotReady
from topicserve_core.inference.runtime import DeviceChoice
from topicserve_core.manifest import Assessment, Manifest
from topicserve_core.store.store import Store
from topicserve_trainer.finetune.revision import REMOVALS, Revision
from topicserve_trainer.progress import Progress, between, silent
from topicserve_trainer.training.device import choose_training_device
from topicserve_trainer.training.scratch import scratch_folder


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
    name, live = base.model, store.aliases(base.model).live
    removals = Edits(**{kind: getattr(edits, kind) for kind in REMOVALS})
    warnings: list[str] = []
    is_candidate = base.version == store.aliases(name).candidate
    dropped = store.dropped(store.manifest(name), base)
    must_remove = bool(removals.kinds()) and not candidate_only

    def publish(
        base: Manifest, edits: Edits, documents: Sequence[Document], is_job: bool
    ) -> Manifest:
        report = progress if is_job else silent
        with scratch_folder() as folder:
            chosen = choose_training_device(
                device, reads_sentences=base.input_kind == "word_pieces"
            )
            revision = Revision(store, base, edits, documents, chosen)
            draft = revision.draft(folder, between(report, 0.0, 0.95))
            report("Publishing", 0.95)
            warnings.extend(revision.private_warnings * is_job)
            parent = base.version
            if must_remove and draft.info.assessment and draft.info.assessment.reason:
                removed = remove_from_live()
                parent = removed.version if removed.parent_version == parent else parent
            lineage = {"parent_version": parent, "job_id": job_id if is_job else None}
            return store.publish(name, replace(draft, info=draft.info.model_copy(update=lineage)))

    def remove_from_live() -> Manifest:
        """A removal is never held back, so it goes live alone if the rest cannot."""
        while True:
            current = store.manifest(name)
            removed = publish(current, removals, (), is_job=False)
            if store.release(removed, promote=True, replacing=current.version):
                return removed

    recovered = _published_by(job_id, store, name)
    if not recovered:
        check_edits(base, edits, documents)
    elif "@" not in model:
        live = recovered.parent_version
    manifest = recovered or publish(base, edits, documents, is_job=True)

    assessment = manifest.assessment or Assessment()
    reason = "The request asked for a candidate only." if candidate_only else assessment.reason
    if dropped and not recovered:
        warnings.append(f"It builds on {base.reference}. {dropped.describe(name)}")
    # Only promoting by number may undo a removal, or the edits made since a candidate.
    if dropped and (is_candidate or dropped.restores_documents or dropped.restores_authors):
        reason = reason or f"{dropped.describe(name)} Promote it by number to accept that."
    if is_live := store.release(manifest, promote=not reason, replacing=live):
        reason = ""
    elif not reason:
        reason = "Another version went live while the job ran."
    if must_remove and not is_live and not recovered:
        if not assessment.reason:
            remove_from_live()
        reason += " The removals went live on their own."
    outcome = {
        "version": manifest.version,
        "base_version": manifest.parent_version,
        "live": is_live,
        "warnings": (*warnings, *assessment.warnings),
    }
    return FineTuneResult.model_validate(assessment.model_dump() | outcome | {"reason": reason})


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
