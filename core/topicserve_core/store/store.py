"""Publishing, finding and promoting versions."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from topicserve_core.errors import NotFound, NotReady, near_matches, quoted
from topicserve_core.manifest import NEW_TOPIC, Manifest, ModelInfo
from topicserve_core.store.aliases import Aliases, AliasLog
from topicserve_core.store.copies import Folder
from topicserve_core.store.objects import Objects
from topicserve_core.store.references import Reference, check_name, is_name
from topicserve_core.store.segments import StoredDocument, read_segments, write_segments


@dataclass(frozen=True)
class Draft:
    """A trained version, on this machine, that is not yet published."""

    info: ModelInfo
    bundle: Path
    # Without these two, the version cannot be fine-tuned.
    checkpoint: Path | None = None
    documents: Sequence[StoredDocument] = ()


class Store:
    """A folder or a bucket of models. Any number of threads and processes may share one."""

    def __init__(self, location: str | Path, *, create: bool = False) -> None:
        self.objects = Objects(str(location), create=create)
        self._log = AliasLog(self.objects)

    def models(self) -> dict[str, Aliases]:
        """Every model's aliases. Damaged ones are empty, so that they hide no other model."""
        found = {}
        for name in self._folders():
            try:
                if (aliases := self.aliases(name)).live:
                    found[name] = aliases
            except NotReady:
                found[name] = Aliases()
        return found

    def versions(self, name: str) -> list[int]:
        return self.objects.numbers(f"models/{check_name(name)}/versions")

    def aliases(self, name: str) -> Aliases:
        """Empty for a model that does not exist."""
        return self._log.read(name)

    def existing_aliases(self, name: str) -> Aliases:
        if (aliases := self.aliases(name)).live is None:
            names = [other for other in self._folders() if other != name]
            raise NotFound(
                f"There is no model {quoted(name)}." + ("" if names else " The store is empty."),
                field="model",
                suggestions=near_matches(name, names),
            )
        return aliases

    def resolve(self, reference: Reference) -> int:
        """The number of the version that a reference means now."""
        name, target = reference
        if isinstance(target, int):
            return target
        aliases = self.existing_aliases(name)
        if (version := aliases.live if target == "live" else aliases.candidate) is None:
            raise NotFound(f"{name} has no candidate version.", field="model")
        return version

    def manifest(self, reference: str) -> Manifest:
        """The manifest of news, news@3 or news@candidate."""
        parsed = Reference.parse(reference)
        name, version = parsed.name, self.resolve(parsed)
        try:
            data = self.objects.read(manifest_key(name, version))
        except FileNotFoundError:
            live = self.existing_aliases(name).live
            raise NotFound(
                f"{name} has no version {version}. Version {live} is live.", field="model"
            ) from None
        manifest = Manifest.parse(data, f"{name}@{version}")
        if (manifest.model, manifest.version) != (name, version):
            # Promoting or fine-tuning it would change the other model.
            raise NotReady(
                f"{name}@{version} holds the manifest of {quoted(manifest.reference)}. A version "
                "cannot be renamed by copying its files; train it under the new name."
            )
        return manifest

    def bundle(self, manifest: Manifest) -> Folder:
        return self.objects.fetch(manifest.bundle, manifest.reference)

    def checkpoint(self, manifest: Manifest) -> Folder | None:
        files = manifest.checkpoint
        return self.objects.fetch(files, manifest.reference) if files else None

    def documents(self, manifest: Manifest) -> list[StoredDocument]:
        return read_segments(self.objects, manifest.segments)

    def publish(self, name: str, draft: Draft) -> Manifest:
        """Store a draft as the model's next version, and give its new topics their ids.

        The manifest is written last, so the version appears whole or not at all. No alias moves.
        """
        check_name(name)
        files: dict[str, Any] = {}
        with ExitStack() as undo:
            for part, folder, prefix in (
                ("bundle", draft.bundle, f"models/{name}/bundles"),
                ("checkpoint", draft.checkpoint, f"training/{name}/checkpoints"),
            ):
                files[part] = folder and undo.enter_context(self.objects.uploading(folder, prefix))
            files["segments"] = write_segments(self.objects, name, draft.documents)
        # From here on nothing is undone: a bucket may hold a manifest whose write seemed to fail.
        manifest = self._write_manifest(name, draft.info, files)
        if not self.objects.keys(f"training/{name}/segments").keys() >= set(manifest.segments):
            # A prune took segments that were shared with an old version, and not yet listed here.
            write_segments(self.objects, name, draft.documents)
        return manifest

    def release(self, manifest: Manifest, *, promote: bool, replacing: int | None = None) -> bool:
        """Make a new version live or the candidate, and return whether it is live.

        A model's first version always goes live. With `replacing`, a promotion happens only if
        that version is still the live one, so that nobody's change is silently undone.
        """

        def change(aliases: Aliases) -> Aliases:
            goes_live = promote and replacing in (None, aliases.live)
            if goes_live or aliases.live in (None, manifest.version):
                return aliases.promoting(manifest.version)
            return aliases.proposing(manifest.version)

        return self._log.update(manifest.model, change).live == manifest.version

    def promotable(self, reference: str) -> Manifest:
        """What promoting news@3 would make live. A bare name means the candidate."""
        return self.manifest(reference if "@" in reference else f"{reference}@candidate")

    def promote(self, manifest: Manifest) -> Aliases:
        """Make a version live, if its files are intact."""
        self.objects.check(manifest.bundle, manifest.reference)

        def change(aliases: Aliases) -> Aliases:
            self.manifest(manifest.reference)  # It may have been pruned during the check.
            return aliases.promoting(manifest.version)

        return self._log.update(manifest.model, change)

    def rollback(self, name: str) -> Aliases:
        """Go back to the version that was live before, if its files are intact."""
        self.existing_aliases(name)

        def change(aliases: Aliases) -> Aliases:
            usable = set(self.versions(name)) - {aliases.live}
            earlier = list(aliases.earlier)
            while earlier and earlier[-1] not in usable:
                earlier.pop()
            if not earlier:
                raise NotReady(f"{name} has no earlier live version to go back to.", field="model")
            manifest = self.manifest(f"{name}@{earlier[-1]}")
            self.objects.check(manifest.bundle, manifest.reference)
            return Aliases(live=earlier.pop(), candidate=aliases.candidate, earlier=tuple(earlier))

        return self._log.update(name, change)

    def _folders(self) -> list[str]:
        """Others, such as a backup tool leaves, are passed over."""
        return list(filter(is_name, self.objects.folders("models")))

    def _write_manifest(self, name: str, info: ModelInfo, files: dict[str, Any]) -> Manifest:
        while True:
            versions = self.versions(name)
            ids = count(self._next_topic_id(name, versions))
            topics = tuple(
                topic.model_copy(update={"id": next(ids)}) if topic.id == NEW_TOPIC else topic
                for topic in info.topics
            )
            manifest = Manifest(
                **dict(info.model_copy(update={"topics": topics})),
                **files,
                model=name,
                version=max(versions, default=0) + 1,
                created=datetime.now(UTC),
                next_topic_id=next(ids),
            )
            key = manifest_key(name, manifest.version)
            if self.objects.create(key, manifest.model_dump_json().encode()):
                return manifest

    def _next_topic_id(self, name: str, versions: list[int]) -> int:
        for version in reversed(versions):
            try:
                return self.manifest(f"{name}@{version}").next_topic_id
            except NotReady:
                continue  # One damaged manifest must not stop the model from being retrained.
        return 1


def manifest_key(name: str, version: int) -> str:
    return f"models/{name}/versions/{version}.json"
