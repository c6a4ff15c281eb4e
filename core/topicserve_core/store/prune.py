"""Deleting versions and models, and everything else that holds their documents."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from topicserve_core.errors import InvalidInput, NotReady, Unavailable
from topicserve_core.io.lock import delete_if_unlocked, is_locked
from topicserve_core.manifest import Manifest
from topicserve_core.store import copies, disk
from topicserve_core.store.locks import store_lock
from topicserve_core.store.pins import pin_owner, pins
from topicserve_core.store.references import Reference, check_name
from topicserve_core.store.store import Store, manifest_key

if TYPE_CHECKING:
    from topicserve_core.jobs.queue import JobQueue

DEFAULT_KEEP = 3


@dataclass
class Deleted:
    """Deletion in models.proto describes each field."""

    model: str
    versions: list[int] = field(default_factory=list)
    file_count: int = 0
    job_count: int = 0
    cancelled_jobs: list[str] = field(default_factory=list)
    interrupted_training: bool = False
    stale_versions: list[int] = field(default_factory=list)


def prune(store: Store, name: str, *, keep: int, jobs_url: str | None = None) -> Deleted:
    """Delete all but `keep` versions, the live one, the candidate and those that jobs need.

    A version is stale if it still has a document or author that the live one removed. Stale
    versions go before any others, and being the candidate does not save one.
    """
    if keep < 1:
        raise InvalidInput("keep must be 1 or more. To keep none, delete the model.", field="keep")
    store.existing_aliases(name)
    with _deleting(store, name, jobs_url) as (deleted, jobs):
        versions, stale = store.versions(name), _stale(store, name)
        aliases = store.existing_aliases(name)
        ranked = sorted(versions, key=lambda version: (version not in stale, version))
        needed = {aliases.live, *ranked[-keep:], *_pinned(store, name)}
        needed |= {aliases.candidate} - stale
        _delete_versions(store, deleted, set(versions) - needed, jobs)
    return deleted


def delete(store: Store, reference: str, *, jobs_url: str | None = None) -> Deleted:
    """Delete news@3 or news@candidate; or news, with all of its versions and jobs."""
    parsed = Reference.parse(reference)
    name = parsed.name
    with _deleting(store, name, jobs_url) as (deleted, jobs):
        if "@" not in reference:
            _delete_model(store, deleted, jobs)
            return deleted
        if (version := store.resolve(parsed)) not in store.versions(name):
            store.manifest(reference)  # Raises NotFound.
        if version == store.aliases(name).live:
            raise NotReady(
                f"{name}@{version} is live. Promote another version or roll back first, or delete "
                f"the whole model as {name}.",
                field="model",
            )
        if version in _pinned(store, name):
            raise NotReady(
                f"An unfinished job needs {name}@{version}. Wait for it or cancel it.",
                field="model",
            )
        _delete_versions(store, deleted, {version}, jobs)
    return deleted


@contextmanager
def _deleting(
    store: Store, name: str, jobs_url: str | None
) -> Iterator[tuple[Deleted, "JobQueue | None"]]:
    deleted = Deleted(check_name(name))
    store.objects.require_writable()
    with store_lock(store.objects, exclusive=True):
        copies.delete_unused()
        # Not by `objects.exists`, which opens the file: closing it would drop SQLite's locks.
        root = store.objects.root
        if not (jobs_url or (root and (root / disk.SQLITE_FILE).exists())):
            yield deleted, None
            return
        from topicserve_core.jobs.queue import JobQueue  # SQLAlchemy is slow to import.

        with closing(JobQueue(store, jobs_url)) as jobs:
            with suppress(Unavailable):  # On a full disk, SQLite opens only once there is room.
                deleted.file_count += jobs.delete_unneeded_files(name)
            yield deleted, jobs
            deleted.file_count += jobs.delete_unneeded_files(name)


def _delete_versions(
    store: Store, deleted: Deleted, to_delete: Collection[int], jobs: "JobQueue | None"
) -> None:
    name, objects = deleted.model, store.objects
    # If a version that stays cannot be read, this raises before anything is deleted.
    kept = [store.manifest(f"{name}@{v}") for v in store.versions(name) if v not in to_delete]
    counters = store.counters(name).key(name)
    if not objects.exists(counters):
        objects.create(counters, b"")
    store.withdraw_candidate(name, to_delete)
    deleted.versions = sorted(to_delete)
    # Manifests go first, so that no version is ever listed without its files.
    _delete_keys(store, deleted, [manifest_key(name, version) for version in deleted.versions])
    needed = {counters}.union(*map(Manifest.needed_keys, kept))
    for prefix in (f"models/{name}/bundles", f"models/{name}/counters", f"training/{name}"):
        _delete_keys(store, deleted, objects.keys(prefix).keys() - needed)
    _delete_partial_files(store, deleted)
    deleted.stale_versions = sorted(_stale(store, name))
    if any(manifest.curation.tombstones for manifest in kept):
        deleted.interrupted_training = delete_if_unlocked(objects.unfinished / name)
        deleted.job_count = jobs.redact(name) if jobs else 0


def _delete_model(store: Store, deleted: Deleted, jobs: "JobQueue | None") -> None:
    """Its manifests and aliases may be damaged, or an earlier attempt may have been cut short."""
    name, objects = deleted.model, store.objects
    if is_locked(unfinished := objects.unfinished / name):
        raise NotReady(f"{name} is being trained. Stop the training first.", field="model")
    if jobs:
        deleted.cancelled_jobs = jobs.cancel_all(name)
        deleted.file_count += jobs.delete_unneeded_files(name)
        deleted.job_count = jobs.forget(name)
    if pins(objects, name):
        raise NotReady(
            f"{name} has unfinished jobs. Cancel them, or give their database with --jobs-url.",
            field="model",
        )
    deleted.versions = store.versions(name)
    # Oldest first, so that no server sees an earlier version go live.
    aliases = f"models/{name}/aliases"
    _delete_keys(store, deleted, [f"{aliases}/{n}.json" for n in objects.numbers(aliases)])
    for prefix in (f"models/{name}/versions", f"training/{name}", f"models/{name}"):
        _delete_keys(store, deleted, objects.keys(prefix))
    _delete_partial_files(store, deleted)
    for prefix in (f"models/{name}", f"training/{name}"):
        objects.delete_folder(prefix)
    deleted.interrupted_training = delete_if_unlocked(unfinished)
    if deleted == Deleted(name):
        store.existing_aliases(name)  # Raises NotFound.


def _delete_keys(store: Store, deleted: Deleted, keys: Iterable[str]) -> None:
    for key in keys:
        store.objects.delete(key)
        deleted.file_count += 1


def _delete_partial_files(store: Store, deleted: Deleted) -> None:
    for prefix in (f"models/{deleted.model}", f"training/{deleted.model}", "jobs/documents"):
        deleted.file_count += store.objects.delete_partial_files(prefix)


def _stale(store: Store, name: str) -> set[int]:
    live = store.manifest(name)
    return {
        manifest.version
        for manifest in _readable(store, name)
        if not live.curation.tombstones <= manifest.curation.tombstones
        and store.dropped(live, manifest)
    }


def _pinned(store: Store, name: str) -> set[int]:
    """The versions that unfinished jobs build on, or have published."""
    pinned = pins(store.objects, name).values()
    owners = {who for who, _ in pinned}
    manifests = _readable(store, name) if pinned else []
    published = {m.version for m in manifests if m.job_id and pin_owner(m.job_id) in owners}
    return published | {version for _, version in pinned}


def _readable(store: Store, name: str) -> Iterable[Manifest]:
    return filter(None, map(store.reader(name), store.versions(name)))
