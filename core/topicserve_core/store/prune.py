"""Deleting old versions, and the files that only they used."""

from datetime import UTC, datetime, timedelta

from topicserve_core.errors import InvalidInput, NotReady
from topicserve_core.manifest import Manifest
from topicserve_core.store.store import Store, manifest_key

# A younger file that no manifest lists may belong to a version that is being published.
_ABANDONED_AFTER = timedelta(days=1)


def prune(store: Store, name: str, *, keep: int) -> list[int]:
    """Delete all but the live version, the candidate and the newest `keep`. Return the deleted."""
    if keep < 1:
        raise InvalidInput("--keep must be 1 or more: the newest version holds the counters.")
    versions = store.versions(name)
    aliases = store.existing_aliases(name)
    doomed = [v for v in versions[:-keep] if v not in (aliases.live, aliases.candidate)]

    unused: set[str] = set()
    for version in doomed:
        try:
            unused |= _keys(store.manifest(f"{name}@{version}"))
        except NotReady:
            continue  # Its manifest is damaged, so its files count as abandoned.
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
