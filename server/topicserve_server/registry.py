"""Keeps the right versions loaded, and follows the store as its aliases move."""

import asyncio
import logging
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, cast

from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotFound, NotReady, TopicserveError, Unavailable
from topicserve_core.inference.runtime import Device
from topicserve_core.manifest import Manifest
from topicserve_core.store.references import Reference
from topicserve_core.store.store import Store, manifest_key
from topicserve_server.process.siblings import Siblings
from topicserve_server.telemetry import metrics
from topicserve_server.telemetry.health import Health
from topicserve_server.telemetry.model_health import ModelHealth

_log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 30.0
# Versions that stay loaded besides the live ones, for callers that name them.
_SPARE_VERSIONS = 4


@dataclass(eq=False)
class Served:
    """A loaded version. A call holds one throughout, and it is freed when the last call ends."""

    manifest: Manifest
    engine: Engine
    health: ModelHealth
    # The manifest's modification time. The manifest is read again only if this changes.
    written: datetime | None = None

    @cached_property
    def list_lengths(self) -> tuple[int, int]:
        """How many topics and labels an answer can list."""
        return len(self.manifest.topics), len(self.manifest.labels)


class _Failure(NamedTuple):
    message: str
    retry_at: float
    written: datetime | None


class Registry:
    """Used only on the event loop. The store is read, and versions are loaded, in threads."""

    def __init__(self, store: Store, device: Device, siblings: Siblings) -> None:
        self.store = store
        self.health = Health()
        self._device = device
        self._siblings = siblings
        # The models whose live version every process of this server is known to serve.
        self._settled: set[str] = set()
        self.live: dict[str, Served] = {}
        # By "news@3", least recently used first.
        self._spare: dict[str, Served] = {}
        self._failures: dict[tuple[str, int], _Failure] = {}
        # The models whose live version could not be loaded when last tried.
        self._failing: set[str] = set()
        # Every model that has had metrics. A deleted one's gauges must be set to 0.
        self._known: set[str] = set()
        self._refreshing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._loading: dict[str, asyncio.Task[Served]] = {}

    async def get(self, model: str) -> Served:
        """The version that news, news@3 or news@candidate means."""
        if served := self.live.get(model):
            return served
        reference = Reference.parse(model)
        name, target = reference
        if target == "live":
            return self.live.get(name) or await self.refresh(name)
        if target == "candidate":
            target = await asyncio.to_thread(self.store.resolve, reference)
        return await self._version(name, target)

    async def settle(self, name: str) -> None:
        """Switch to the model's live version, and wait for the server's other processes to."""
        served = await self.refresh(name)
        if name not in self._settled:
            await self._siblings.announce_change()
            if self.live.get(name) is served:
                self._settled.add(name)

    async def settle_deletion(self) -> None:
        """Unload what was deleted, and wait for the server's other processes to."""
        await self.refresh_all()
        await self._siblings.announce_change()

    def sample_metrics(self) -> None:
        for name in self._known:
            live = self.live.get(name)
            metrics.LIVE_VERSION.labels(name).set(live.manifest.version if live else 0)
            metrics.DRIFT.labels(name).set(live.health.drift() if live else 0)
            metrics.LOADED_VERSIONS.labels(name).set(len(self._loaded(name)))
            metrics.MODEL_DOWN.labels(name).set(not live and name in self._failing)

    async def refresh(self, name: str) -> Served:
        """Switch to the model's live version. If that does not load, the old one serves on."""
        await self._unload_deleted(name)
        if name not in self.live:  # A name that is no model must not leave a lock behind.
            await asyncio.to_thread(self.store.existing_aliases, name)
        async with self._refreshing[name]:
            live = await asyncio.to_thread(self.store.resolve, Reference(name, "live"))
            served = await self._version(name, live)
            if (old := self.live.get(name)) is not served:
                self.live[name] = self._spare.pop(served.manifest.reference, served)
                if old:  # Calls that began on it may still name it, and so may a rollback.
                    self._keep_spare(old)
                self._settled.discard(name)
                metrics.LIVE_VERSION.labels(name).set(live)
                metrics.LOAD_FAILURES.labels(name)  # From 0, or Prometheus would miss the first.
                _log.info("%s is live", served.manifest.reference)
            return served

    async def refresh_all(self) -> None:
        began = time.monotonic()
        names = {served.manifest.model for served in self._loaded()} | self._failing
        try:
            for name in sorted(names.union(await asyncio.to_thread(self._model_folders))):
                try:
                    await self.refresh(name)
                    self._failing.discard(name)
                except InvalidInput:
                    continue  # The folder is no model.
                except (NotFound, NotReady, Unavailable) as error:
                    await self._note_failure(name, error)
            self._known.update(self.live, self._failing)
            await self.health.update(set(self.live), self._failing)
        finally:
            self._siblings.has_read(began)
        metrics.STORE_UP.set(1)

    def _model_folders(self) -> list[str]:
        objects = self.store.objects
        if objects.root and not objects.root.is_dir():  # Unmounted, say. It would list as empty.
            raise Unavailable(f"The folder {objects.location} is gone.")
        return objects.folders("models")

    async def _note_failure(self, name: str, error: TopicserveError) -> None:
        missing = isinstance(error, NotFound)
        if missing and not (await asyncio.to_thread(self.store.aliases, name)).live:
            self.live.pop(name, None)  # It is no model yet, or is being deleted.
            self._failing.discard(name)
            return
        if not isinstance(error, NotReady):  # Such as a file that this user may not read.
            metrics.LOAD_FAILURES.labels(name).inc()
        if name not in self._failing:
            _log.warning("Cannot serve the live version of %s. %s", name, error)
        self._failing.add(name)

    async def follow(self) -> None:
        """Poll the store until cancelled."""
        reachable = True
        while True:
            await self._siblings.next_change(_POLL_SECONDS)
            try:
                await self.refresh_all()
                reachable = True
            except Exception as error:
                if reachable:
                    _log.warning("Cannot read the store; loaded versions serve on. %s", error)
                metrics.STORE_UP.set(0)
                reachable = False

    def _loaded(self, name: str | None = None) -> list[Served]:
        loaded = (*self.live.values(), *self._spare.values())
        return [served for served in loaded if name in (None, served.manifest.model)]

    async def _unload_deleted(self, name: str) -> None:
        """A number does not identify a version: a model can be deleted and trained again."""
        loaded = self._loaded(name)
        failed = {key: failure for key, failure in self._failures.items() if key[0] == name}
        if not (loaded or failed):
            return
        times = await self._write_times(name)
        for key, failure in failed.items():
            if failure.written != times.get(manifest_key(*key)):
                self._failures.pop(key, None)
        for served in loaded:
            written = times.get(manifest_key(name, served.manifest.version))
            unchanged = written and written == served.written
            if unchanged or await asyncio.to_thread(self._exists, served.manifest):
                served.written = written
                continue
            for held, label in ((self.live, name), (self._spare, served.manifest.reference)):
                if held.get(label) is served:
                    del held[label]
                    _log.info("%s was deleted, and is unloaded", served.manifest.reference)

    async def _write_times(self, name: str) -> dict[str, datetime]:
        """Of a model's manifests, by key. They can be megabytes, too much to read at each poll."""
        return await asyncio.to_thread(self.store.objects.keys, f"models/{name}/versions")

    def _exists(self, manifest: Manifest) -> bool:
        try:
            return self.store.manifest(manifest.reference).created == manifest.created
        except NotFound:
            return False
        except NotReady:  # Damaged since it was loaded, and so it serves on.
            return True

    async def _version(self, name: str, version: int) -> Served:
        if (live := self.live.get(name)) and live.manifest.version == version:
            return live
        reference = f"{name}@{version}"
        if served := self._spare.get(reference):
            return self._keep_spare(served)
        if (failure := self._failures.get((name, version))) and time.monotonic() < failure.retry_at:
            raise NotReady(failure.message, field="model")
        if reference not in self._loading:
            self._loading[reference] = asyncio.create_task(self._load(name, version))
        # Callers share one load, and it outlives any of them that gives up.
        return await asyncio.shield(self._loading[reference])

    async def _load(self, name: str, version: int) -> Served:
        reference = f"{name}@{version}"
        try:
            # Before the manifest is read, so that no later change goes unseen.
            written = (await self._write_times(name)).get(manifest_key(name, version))
            engine = await asyncio.to_thread(Engine.open, self.store, reference, self._device)
        except NotReady as error:
            _log.error("%s", error)
            metrics.LOAD_FAILURES.labels(name).inc()
            retry_at = time.monotonic() + _RETRY_SECONDS
            self._failures[name, version] = _Failure(str(error), retry_at, written)
            raise
        finally:
            del self._loading[reference]
        self._failures.pop((name, version), None)
        manifest = cast(Manifest, engine.info)
        return self._keep_spare(Served(manifest, engine, ModelHealth(manifest), written))

    def _keep_spare(self, served: Served) -> Served:
        self._spare.pop(served.manifest.reference, None)
        self._spare[served.manifest.reference] = served
        if len(self._spare) > _SPARE_VERSIONS:
            del self._spare[next(iter(self._spare))]
        return served
