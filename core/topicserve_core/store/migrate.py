"""Converts what earlier formats stored, as it is read. The files themselves never change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from topicserve_core.corpus.document import text_digest
from topicserve_core.intervals import MIN_SCORED, wilson_interval

if TYPE_CHECKING:
    from topicserve_core.store.segments import StoredDocument


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """A manifest's JSON in today's format. `format_version` still says how it was stored."""
    if fields["format_version"] == 1:
        fields = _renamed(fields, "rivalry", "normaliser_weight")
        fields["settings"].pop("without", None)
        parent = fields.get("parent_version")
        own = {fields["version"]: "a fine-tune" if fields.get("job_id") else ""}
        fields["lineage"] = ({parent: None} if parent else {}) | own
        scores = fields.get("scores", {})
        if (count := scores.get("held_out_labelled", 0)) >= MIN_SCORED:
            scores["accuracy_low"], scores["accuracy_high"] = wilson_interval(
                scores["accuracy"], count
            )
        else:
            fields["scores"] = {k: v for k, v in scores.items() if k.startswith(("held_", "perp"))}
    return fields


def upgrade_job_request(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"edits": _renamed(fields["edits"], "meant", "resolved_ids")}


def upgrade_author_arrays(arrays: dict[str, Any]) -> dict[str, Any]:
    return _renamed(arrays, "document_habits", "document_styles")


def upgrade_documents(documents: Sequence["StoredDocument"]) -> list["StoredDocument"]:
    """Give format 1's labelled held-out documents fold 0, except those that fine-tunes chose.

    Format 1 moved corrected documents out of the held-out set, which biased it. They get fold 1.
    """
    labelled = [document for document in documents if document.labels and not document.correction]
    last = max((text_digest(d.text) for d in labelled if d.held_out), default=b"")
    is_labelled_corpus = len(labelled) > len(documents) / 2

    def upgraded(document: "StoredDocument") -> "StoredDocument":
        if not document.labels or not (document.held_out or document.correction):
            return document
        if not document.correction:
            return replace(document, fold=0)
        if is_labelled_corpus and text_digest(document.text) <= last:
            return replace(
                document, fold=int(not document.held_out), enforced=not document.held_out
            )
        return replace(document, held_out=False, enforced=not document.held_out)

    return list(map(upgraded, documents))


def _renamed(fields: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if name == old else name: value for name, value in fields.items()}
