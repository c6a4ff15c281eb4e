"""Publishing, finding and promoting versions."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from topicserve_core.errors import NotFound, NotReady, Unavailable, near_matches, quoted
from topicserve_core.manifest import NEW_TOPIC, Lineage, Manifest, ModelInfo
from topicserve_core.store.aliases import Aliases, AliasLog
from topicserve_core.store.copies import Folder
from topicserve_core.store.counters import Counters, read_counters
from topicserve_core.store.lineage import Dropped, ReadVersion, dropped, full_lineage
from topicserve_core.store.locks import store_lock
from topicserve_core.store.migrate import upgrade_documents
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


class Switch(Aliases):
    """The aliases after a promotion or a rollback, and the edits that it dropped."""

    dropped: Dropped


class Store:
    """A folder or a bucket of models. Any number of threads and processes may share one."""

    def __init__(
        self,
        location: str | Path,
        *,
        create: bool = False,
        before_publish: Callable[[], None] = lambda: None,
    ) -> None:
        """`before_publish` may raise, to stop a version before anything of it is written."""
        self._before_publish = before_publish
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

    def reader(self, name: str) -> ReadVersion:
        def read(version: int | None) -> Manifest | None:
            with suppress(NotFound, NotReady):
                return self.manifest(f"{name}@{version}") if version else None
            return None

        return read

    def counters(self, name: str) -> Counters:
        return read_counters(self.objects, name, self.reader(name))

    def dropped(self, old: Manifest | None, new: Manifest) -> Dropped:
        return dropped(old, new, self.reader(new.model)) if old else Dropped()

    def bundle(self, manifest: Manifest) -> Folder:
        return self.objects.fetch(manifest.bundle, manifest.reference)

    def checkpoint(self, manifest: Manifest) -> Folder | None:
        files = manifest.checkpoint
        return self.objects.fetch(files, manifest.reference) if files else None

    def documents(self, manifest: Manifest) -> list[StoredDocument]:
        return list(self.stream_documents(manifest))

    def stream_documents(self, manifest: Manifest) -> Iterator[StoredDocument]:
        """A segment at a time, unless they need converting."""
        if manifest.format_version == 1:
            yield from upgrade_documents(read_segments(self.objects, manifest.segments))
            return
        for key in manifest.segments:
            yield from read_segments(self.objects, [key])

    def publish(self, name: str, draft: Draft) -> Manifest:
        """Store a draft as the model's next version, and give its new topics their ids.

        The manifest is written last, so the version appears whole or not at all. No alias moves.
        """
        check_name(name)
        self._before_publish()
        with store_lock(self.objects):
            lineage = self._ancestry(name, draft.info.parent_version)
            files = self._write_files(name, draft)
            # No undoing from here on: a bucket may hold a manifest whose write seemed to fail.
            manifest = self._write_manifest(name, draft.info, lineage, files)
            stored = self.objects.keys(f"models/{name}/bundles")
            stored |= self.objects.keys(f"training/{name}")
            if not manifest.needed_keys() <= stored.keys():  # The lease expired meanwhile.
                self.objects.delete(manifest_key(name, manifest.version))
                raise Unavailable(f"{name} was pruned as a version was published. Try again.")
        return manifest

    def release(self, manifest: Manifest, *, promote: bool, replacing: int | None = None) -> bool:
        """Make a new version live or the candidate, and return whether it is live.

        A model's first version always goes live. With `replacing`, a promotion happens only if
        that version is still the live one, so that nobody's change is silently undone. A version
        is released once: a repeat, as when a job is recovered, moves no alias.
        """
        name, version = manifest.model, manifest.version

        def change(aliases: Aliases) -> Aliases:
            if self._log.has_named(name, version, after=manifest.log_position):
                return aliases
            self._require_stored(manifest)
            if aliases.live is None or (promote and replacing in (None, aliases.live)):
                return aliases.promoting(version)
            return aliases.proposing(version)

        with store_lock(self.objects):
            return self._log.update(name, change).live == version

    def promotable(self, reference: str) -> Manifest:
        """What promoting news@3 would make live. A bare name means the candidate.

        Only a version that is named by its number may drop edits of the live one.
        """
        manifest = self.manifest(reference if "@" in reference else f"{reference}@candidate")
        if not Reference.parse(reference).is_numbered:
            self._require_lossless(self.aliases(manifest.model), manifest)
        return manifest

    def promote(self, manifest: Manifest, *, lossless: bool = False) -> Switch:
        """Make a version live, if its files are intact. If `lossless`, it must drop no edits."""
        self.objects.check(manifest.bundle, manifest.reference)

        def change(aliases: Aliases) -> Aliases:
            self._require_stored(manifest)
            if lossless:
                self._require_lossless(aliases, manifest)
            return aliases.promoting(manifest.version)

        return self._switch(manifest.model, change)

    def rollback(self, name: str) -> Switch:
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

        return self._switch(name, change)

    def withdraw_candidate(self, name: str, versions: Collection[int]) -> None:
        """Leave the model with no candidate, if it is one of these. The caller has the lock."""
        self._log.update(
            name, lambda old: old.proposing(None) if old.candidate in versions else old
        )

    def _switch(self, name: str, change: Callable[[Aliases], Aliases]) -> Switch:
        lost, read = Dropped(), self.reader(name)

        def compare(old: Aliases) -> Aliases:
            nonlocal lost
            new = change(old)
            lost = self.dropped(read(old.live), self.manifest(f"{name}@{new.live}"))
            return new

        with store_lock(self.objects):
            aliases = self._log.update(name, compare)
        return Switch(**dict(aliases), dropped=lost)

    def _require_stored(self, manifest: Manifest) -> None:
        if self.manifest(manifest.reference).created != manifest.created:
            raise NotFound(f"{manifest.model} was deleted and trained again.", field="model")

    def _require_lossless(self, aliases: Aliases, manifest: Manifest) -> None:
        name = manifest.model
        if lost := self.dropped(self.reader(name)(aliases.live), manifest):
            raise NotReady(
                f"{manifest.reference} is behind the live version. {lost.describe(name)} Train or "
                f"fine-tune again to keep them, or promote {manifest.reference} by its number.",
                field="model",
            )

    def _folders(self) -> list[str]:
        """Others, such as a backup tool leaves, are passed over."""
        return list(filter(is_name, self.objects.folders("models")))

    def _ancestry(self, name: str, parent: int | None) -> Lineage:
        if parent is None:
            return {}
        if parent > self.counters(name).version:
            raise NotReady(f"{name} was deleted while a version was being built on it.")
        read = self.reader(name)
        # If the parent was pruned during the training, a descendant of it knows its lineage.
        manifests = filter(None, map(read, (parent, *reversed(self.versions(name)))))
        known = next((m.lineage for m in manifests if parent in m.lineage), {parent: None})
        return full_lineage({v: changes for v, changes in known.items() if v <= parent}, read)

    def _write_files(self, name: str, draft: Draft) -> dict[str, Any]:
        """A fine-tune shares its parent's files. A training stands alone."""
        info = draft.info
        parent = self.reader(name)(info.parent_version) if info.is_fine_tune else None
        segments = write_segments(self.objects, name, draft.documents)
        as_deltas = parent is not None and not self._erases(parent, draft, segments)
        files: dict[str, Any] = {"segments": segments}
        with ExitStack() as undo:
            for part, folder, prefix in (
                ("bundle", draft.bundle, f"models/{name}/bundles"),
                ("checkpoint", draft.checkpoint, f"training/{name}/checkpoints"),
            ):
                earlier = getattr(parent, part, None)
                files[part] = folder and undo.enter_context(
                    self.objects.uploading(folder, prefix, earlier, as_deltas=as_deltas)
                )
        return files

    def _erases(self, parent: Manifest, draft: Draft, segments: Collection[str]) -> bool:
        """Whether the parent has a text or an author that the draft lacks.

        A delta would then keep it in the store, inside the delta's base.
        """
        if parent.curation.tombstones != draft.info.curation.tombstones:
            return True
        changed = read_segments(self.objects, set(parent.segments).difference(segments))
        gone = {value for d in changed for value in (d.text, *d.authors)}
        gone.difference_update(value for d in draft.documents for value in (d.text, *d.authors))
        return bool(gone)

    def _write_manifest(
        self, name: str, info: ModelInfo, ancestry: Lineage, files: dict[str, Any]
    ) -> Manifest:
        changes = (info.changes or "a fine-tune") if info.is_fine_tune else ""
        log_position = max(self._log.numbers(name), default=0)
        while True:
            last = self.counters(name)
            ids = count(max([last.next_topic_id, *(topic.id + 1 for topic in info.topics)]))
            topics = tuple(
                topic.model_copy(update={"id": next(ids)}) if topic.id == NEW_TOPIC else topic
                for topic in info.topics
            )
            new = Counters(last.version + 1, next(ids))
            manifest = Manifest(
                **dict(info.model_copy(update={"topics": topics})),
                **files,
                model=name,
                version=new.version,
                created=datetime.now(UTC),
                next_topic_id=new.next_topic_id,
                lineage=ancestry | {new.version: changes},
                log_position=log_position,
            )
            data = manifest.model_dump_json().encode()
            if self.objects.create(manifest_key(name, new.version), data):
                with suppress(Unavailable):  # The manifest has them too.
                    self.objects.create(new.key(name), b"")
                return manifest


def manifest_key(name: str, version: int) -> str:
    return f"models/{name}/versions/{version}.json"
