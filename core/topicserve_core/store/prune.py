"""Deleting old versions, and the files that only they used."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from topicserve_core.errors import InvalidInput, NotReady
from topicserve_core.manifest import Manifest
from topicserve_core.store.holds import holder, holds
from topicserve_core.store.store import Store, manifest_key

# A younger file that no manifest lists may belong to a version that is being published.
_ABANDONED_AFTER = timedelta(days=1)


def prune(store: Store, name: str, *, keep: int) -> list[int]:
    """Delete old versions, and return their numbers.

    The newest `keep` stay. So do the live version, the candidate and those that jobs need.
    """
    if keep < 1:
        raise InvalidInput("--keep must be 1 or more: the newest version holds the counters.")
    versions = store.versions(name)
    # Before the aliases: a job moves an alias to its version before it lets go of it.
    held = holds(store.objects, name).values()
    aliases = store.existing_aliases(name)
    needed = {aliases.live, aliases.candidate, *(version for _, version in held)}

    doomed: list[int] = []
    unused: set[str] = set()
    for version in sorted(set(versions[:-keep]) - needed):
        with suppress(NotReady):  # Its manifest is damaged, so its files count as abandoned.
            manifest = store.manifest(f"{name}@{version}")
            if manifest.job_id and holder(manifest.job_id) in dict(held):
                continue
            unused |= _keys(manifest)
        doomed.append(version)
    cutoff = datetime.now(UTC) - _ABANDONED_AFTER
    written = store.objects.keys(f"models/{name}/bundles") | store.objects.keys(f"training/{name}")
    unused |= {key for key, time in written.items() if time < cutoff}
    for version in set(store.versions(name)) - set(doomed):
        unused -= _keys(store.manifest(f"{name}@{version}"))

    # Manifests go first, so that no version is ever listed without its files.
    for key in [*(manifest_key(name, version) for version in doomed), *unused & set(written)]:
        store.objects.delete(key)
    return doomed


def _keys(manifest: Manifest) -> set[str]:
    folders = filter(None, (manifest.bundle, manifest.checkpoint))
    return {f"{f.folder}/{name}" for f in folders for name in f.checksums} | set(manifest.segments)
