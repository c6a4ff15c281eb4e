"""Deleting old versions, and the files that only they used."""

from collections.abc import Iterable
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

    doomed: dict[int, set[str]] = {}  # With the keys that each lists.
    for version in sorted(set(versions[:-keep]) - needed):
        try:
            manifest = store.manifest(f"{name}@{version}")
        except NotReady:
            doomed[version] = set()  # Its manifest is damaged, so its files count as abandoned.
            continue
        if not (manifest.job_id and holder(manifest.job_id) in dict(held)):
            doomed[version] = _keys(manifest)
    # If a version that stays cannot be read, this raises before anything is deleted.
    _listed(store, name, set(versions) - doomed.keys())

    # Manifests go first, so that no version is ever listed without its files.
    for version in list(doomed):
        aliases = store.aliases(name)
        if version in (aliases.live, aliases.candidate):  # It was promoted meanwhile.
            del doomed[version]
        else:
            store.objects.delete(manifest_key(name, version))
    _delete_files(store, name, set().union(*doomed.values()))
    return list(doomed)


def _delete_files(store: Store, name: str, freed: set[str]) -> None:
    """Of those that were freed or are abandoned, the ones that no version lists."""
    cutoff = datetime.now(UTC) - _ABANDONED_AFTER
    written = store.objects.keys(f"models/{name}/bundles") | store.objects.keys(f"training/{name}")
    unused = {key for key, time in written.items() if key in freed or time < cutoff}
    unused -= _listed(store, name, store.versions(name))
    # Segments sort last, and go first: a version that is being published may come to share them.
    for key in sorted(unused, reverse=True):
        store.objects.delete(key)
    for prefix in (f"models/{name}", f"training/{name}"):
        store.objects.delete_partial_files(prefix, cutoff)


def _listed(store: Store, name: str, versions: Iterable[int]) -> set[str]:
    return {key for version in versions for key in _keys(store.manifest(f"{name}@{version}"))}


def _keys(manifest: Manifest) -> set[str]:
    folders = filter(None, (manifest.bundle, manifest.checkpoint))
    return {key for files in folders for key in files.keys.values()} | set(manifest.segments)
