"""Keeps the right versions loaded, and follows the store as its aliases move."""

import asyncio
import logging
import time
from collections import defaultdict
from dataclasses import dataclass

from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, NotFound, NotReady, Unavailable
from topicserve_core.manifest import Manifest
from topicserve_core.runtime import Device
from topicserve_core.store.references import Reference
from topicserve_core.store.store import Store
from topicserve_server.metrics import LIVE_VERSION, LOAD_FAILURES, STORE_UP
from topicserve_server.model_health import ModelHealth
from topicserve_server.siblings import Siblings

_log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 30.0
# Versions that stay loaded besides the live ones, for callers that name them.
_SPARE_VERSIONS = 4


@dataclass(frozen=True, eq=False)
class Served:
    """A loaded version. A call holds one throughout, and it is freed when the last call ends."""

    manifest: Manifest
    engine: Engine
    health: ModelHealth


class Registry:
    """Used only on the event loop. The store is read, and versions are loaded, in threads."""

    def __init__(self, store: Store, device: Device, siblings: Siblings) -> None:
        self.store = store
        self._device = device
        self._siblings = siblings
        # The models whose live version every process is known to serve.
        self._settled: set[str] = set()
        self.live: dict[str, Served] = {}
        # By "news@3", least recently used first.
        self._spare: dict[str, Served] = {}
        self._failures: dict[str, tuple[float, str]] = {}
        # The models whose live version could not be loaded when last tried.
        self._behind: set[str] = set()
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
            if self.live[name] is served:
                self._settled.add(name)

    def loaded_count(self, name: str) -> int:
        return 1 + sum(served.manifest.model == name for served in self._spare.values())

    async def refresh(self, name: str) -> Served:
        """Switch to the model's live version. If that does not load, the old one serves on."""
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
                LIVE_VERSION.labels(name).set(live)
                LOAD_FAILURES.labels(name)  # From 0, or Prometheus would miss the first.
                _log.info("%s is live", served.manifest.reference)
            return served

    async def refresh_all(self) -> None:
        began = time.monotonic()
        try:
            await self._refresh_each()
        finally:
            self._siblings.has_read(began)
        STORE_UP.set(1)

    async def _refresh_each(self) -> None:
        for name in await asyncio.to_thread(self.store.objects.folders, "models"):
            try:
                await self.refresh(name)
                self._behind.discard(name)
            except (InvalidInput, NotFound):
                continue  # The folder is no model, or not yet.
            except (NotReady, Unavailable) as error:
                if isinstance(error, Unavailable):  # Such as a file that this user may not read.
                    LOAD_FAILURES.labels(name).inc()
                if name not in self._behind:
                    _log.warning("Cannot serve the live version of %s. %s", name, error)
                self._behind.add(name)
        for manifest in [served.manifest for served in self._spare.values()]:
            if manifest.version not in await asyncio.to_thread(self.store.versions, manifest.model):
                self._spare.pop(manifest.reference, None)  # It was pruned.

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
                STORE_UP.set(0)
                reachable = False

    async def _version(self, name: str, version: int) -> Served:
        if (live := self.live.get(name)) and live.manifest.version == version:
            return live
        reference = f"{name}@{version}"
        if served := self._spare.get(reference):
            return self._keep_spare(served)
        failed_at, message = self._failures.get(reference, (0.0, ""))
        if message and time.monotonic() - failed_at < _RETRY_SECONDS:
            raise NotReady(message, field="model")
        if reference not in self._loading:
            self._loading[reference] = asyncio.create_task(self._load(name, reference))
        # Callers share one load, and it outlives any of them that gives up.
        return await asyncio.shield(self._loading[reference])

    async def _load(self, name: str, reference: str) -> Served:
        try:
            manifest = await asyncio.to_thread(self.store.manifest, reference)
            engine = await asyncio.to_thread(Engine.open, self.store, reference, self._device)
        except NotReady as error:
            _log.error("%s", error)
            LOAD_FAILURES.labels(name).inc()
            self._failures[reference] = (time.monotonic(), str(error))
            raise
        finally:
            del self._loading[reference]
        return self._keep_spare(Served(manifest, engine, ModelHealth(manifest)))

    def _keep_spare(self, served: Served) -> Served:
        self._spare.pop(served.manifest.reference, None)
        self._spare[served.manifest.reference] = served
        if len(self._spare) > _SPARE_VERSIONS:
            del self._spare[next(iter(self._spare))]
        return served
