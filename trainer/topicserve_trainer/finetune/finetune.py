"""Runs a fine-tune job: publishes the next version, and decides whether it goes live."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from topicserve_core.corpus import Document
from topicserve_core.edits.apply import check_request
from topicserve_core.edits.schema import Edits, FineTuneResult
from topicserve_core.inference.runtime import DeviceChoice
from topicserve_core.manifest import Assessment, Manifest
from topicserve_core.store.store import Store
from topicserve_trainer.finetune.draft import draft_fine_tune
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

    Run again with the same `job_id`, after a crash, it publishes nothing twice.
    """
    base = store.manifest(model)
    name, aliases = base.model, store.aliases(base.model)
    reads_sentences = base.input_kind == "word_pieces"
    job = _Job(store, choose_training_device(device, reads_sentences=reads_sentences))
    removals = Edits() if candidate_only else edits.removals()
    dropped, replacing = store.dropped(store.manifest(name), base), aliases.live
    if manifest := _published_by(job_id, store, name):
        warnings: list[str] = []
        replacing = replacing if "@" in model else manifest.parent_version
    else:
        manifest, warnings = job.publish(base, edits, documents, removals, job_id, progress)
        if dropped:
            warnings.append(f"It builds on {base.reference}. {dropped.describe(name)}")

    assessment = manifest.assessment or Assessment()
    reason = "The request asked for a candidate only." if candidate_only else assessment.reason
    # Only promoting by number may undo a removal, or the edits made since a candidate.
    restores = dropped.restores_documents or dropped.restores_authors
    if restores or (dropped and base.version == aliases.candidate):
        reason = reason or f"{dropped.describe(name)} Promote it by number to accept that."
    if is_live := store.release(manifest, promote=not reason, replacing=replacing):
        reason = ""
    else:
        reason = reason or "Another version went live while the job ran."
        # A recovered job's version that is not the candidate was live, and has been rolled back.
        if removals.kinds() and store.aliases(name).candidate == manifest.version:
            reason += " The removals went live on their own."
            if not manifest.curation.tombstones <= store.manifest(name).curation.tombstones:
                job.remove_from_live(name, removals)
    outcome = {
        "version": manifest.version,
        "base_version": manifest.parent_version,
        "live": is_live,
        "reason": reason,
        "warnings": (*warnings, *assessment.warnings),
    }
    return FineTuneResult.model_validate(assessment.model_dump() | outcome)


@dataclass(frozen=True)
class _Job:
    store: Store
    device: torch.device

    def publish(
        self,
        base: Manifest,
        edits: Edits,
        documents: Sequence[Document] = (),
        removals: Edits = Edits(),  # noqa: B008
        job_id: str | None = None,
        progress: Progress = silent,
    ) -> tuple[Manifest, list[str]]:
        """If the version is worse, its `removals` first go live alone, and become its parent."""
        check_request(base, edits, documents)
        with scratch_folder() as folder:
            draft, warnings = draft_fine_tune(
                self.store, base, edits, documents, folder, self.device, between(progress, 0, 0.95)
            )
            progress("Publishing", 0.95)
            parent = base.version
            if removals.kinds() and draft.info.assessment and draft.info.assessment.reason:
                removed = self.remove_from_live(base.model, removals)
                parent = removed.version if removed.parent_version == parent else parent
            info = draft.info.model_copy(update={"parent_version": parent, "job_id": job_id})
            return self.store.publish(base.model, replace(draft, info=info)), warnings

    def remove_from_live(self, name: str, removals: Edits) -> Manifest:
        while True:
            live = self.store.manifest(name)
            removed, _ = self.publish(live, removals)
            if self.store.release(removed, promote=True, replacing=live.version):
                return removed


def _published_by(job_id: str, store: Store, name: str) -> Manifest | None:
    """Jobs on a model run in order, so only the newest fine-tuned version can be this job's."""
    newest_first = filter(None, map(store.reader(name), reversed(store.versions(name))))
    newest = next((manifest for manifest in newest_first if manifest.job_id), None)
    return newest if newest and newest.job_id == job_id else None
