"""Which fine-tunes a version includes, and what a change of the live version drops."""

from collections.abc import Callable

from topicserve_core.manifest import Lineage, Manifest
from topicserve_core.record import Record

# One of a model's manifests, or None if it is gone or damaged.
ReadVersion = Callable[[int | None], Manifest | None]

_MAX_NAMED = 10


class Dropped(Record):
    """What one version has and another lacks. DroppedEdits in models.proto describes each field."""

    fine_tunes: dict[int, str] = {}
    restores_documents: bool = False
    restores_authors: bool = False

    def __bool__(self) -> bool:
        return bool(self.fine_tunes) or self.restores_documents or self.restores_authors

    def describe(self, name: str) -> str:
        """Sentences for the user, or nothing."""
        named = [f"{name}@{version} ({changes})" for version, changes in self.fine_tunes.items()]
        if len(named) > _MAX_NAMED:
            named = [f"{len(named) - _MAX_NAMED} earlier versions", *named[-_MAX_NAMED:]]
        kinds = ["documents"] * self.restores_documents + ["authors"] * self.restores_authors
        sentences = [f"It lacks the edits of {', '.join(named)}."] if named else []
        if kinds:
            sentences.append(f"It still has {' and '.join(kinds)} that were removed.")
        return " ".join(sentences)


def full_lineage(lineage: Lineage, read: ReadVersion) -> Lineage:
    """With the ancestors that it does not describe filled in, as far as their manifests remain."""
    while lineage and lineage[oldest := min(lineage)] is None and (ancestor := read(oldest)):
        lineage = lineage | ancestor.lineage
    return dict(sorted(lineage.items()))


def dropped(old: Manifest, new: Manifest, read: ReadVersion) -> Dropped:
    """What is lost if `new` takes the place of `old`."""
    kept = full_lineage(new.lineage, read)
    if old.version in kept:  # A tombstone that it lacks was lifted on purpose.
        return Dropped()
    before, after = old.curation, new.curation
    return Dropped(
        fine_tunes={
            version: changes or "pruned, and perhaps a fine-tune"
            for version, changes in full_lineage(old.lineage, read).items()
            if version not in kept and changes != ""
        },
        restores_documents=not before.document_tombstones <= after.document_tombstones,
        restores_authors=not set(before.removed_authors) <= set(after.removed_authors),
    )
