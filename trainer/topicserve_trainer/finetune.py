"""Builds a new version from a stored one and some edits."""

from collections.abc import Sequence
from dataclasses import replace

from topicserve_core.corpus import Document
from topicserve_core.editing import check_edits
from topicserve_core.edits import Edits, FineTuneResult
from topicserve_core.errors import NotReady
from topicserve_core.manifest import Assessment, Manifest
from topicserve_core.runtime import DeviceChoice
from topicserve_core.store.store import Store
from topicserve_trainer.device import choose_training_device
from topicserve_trainer.progress import Progress, between, silent
from topicserve_trainer.revision import Revision
from topicserve_trainer.scratch import scratch_folder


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
            revision = Revision(store, base, edits, documents, choose_training_device(device))
            draft = revision.draft(folder, between(progress, 0.0, 0.95))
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
    outcome = {
        "version": manifest.version,
        "base_version": manifest.parent_version,
        "live": is_live,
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
