"""Keeps the right versions loaded, and follows the store as its aliases move."""

import asyncio
import logging
import time
from collections import defaultdict
from typing import NamedTuple

from topicserve_core.engine import Engine
from topicserve_core.errors import NotReady, TopicserveError
from topicserve_core.manifest import Manifest
from topicserve_core.runtime import Device
from topicserve_core.store.references import Reference
from topicserve_core.store.store import Store
from topicserve_server.metrics import LIVE_VERSION, LOAD_FAILURES

_log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 30.0
# Versions that stay loaded besides the live ones, for callers that name them.
_SPARE_VERSIONS = 4


class Served(NamedTuple):
    """A loaded version. A call holds one throughout, and it is freed when the last call ends."""

    manifest: Manifest
    engine: Engine


class Registry:
    """Used only on the event loop. The store is read, and versions are loaded, in threads."""

    def __init__(self, store: Store, device: Device) -> None:
        self.store = store
        self._device = device
        self._live: dict[str, Served] = {}
        # By "news@3", least recently used first.
        self._spare: dict[str, Served] = {}
        self._failures: dict[str, tuple[float, str]] = {}
        self._refreshing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._loading: dict[str, asyncio.Task[Served]] = {}

    async def get(self, model: str) -> Served:
        """The version that news, news@3 or news@candidate means."""
        if served := self._live.get(model):
            return served
        reference = Reference.parse(model)
        name, target = reference
        if target == "live":
            return self._live.get(name) or await self.refresh(name)
        if target == "candidate":
            target = await asyncio.to_thread(self.store.resolve, reference)
        return await self._version(name, target)

    async def refresh(self, name: str) -> Served:
        """Switch to the model's live version. If that does not load, the old one serves on."""
        if name not in self._live:  # A name that is no model must not leave a lock behind.
            await asyncio.to_thread(self.store.existing_aliases, name)
        async with self._refreshing[name]:
            live = await asyncio.to_thread(self.store.resolve, Reference(name, "live"))
            served = await self._version(name, live)
            if (old := self._live.get(name)) is not served:
                self._live[name] = self._spare.pop(served.manifest.reference, served)
                if old:  # Calls that began on it may still name it, and so may a rollback.
                    self._keep_spare(old)
                LIVE_VERSION.labels(name).set(live)
                _log.info("%s is live", served.manifest.reference)
            return served

    async def refresh_all(self) -> None:
        for name in await asyncio.to_thread(self.store.objects.folders, "models"):
            try:
                await self.refresh(name)
            except TopicserveError:
                continue  # Not yet released; or it failed to load, which has been logged.
        for manifest, _ in list(self._spare.values()):
            if manifest.version not in await asyncio.to_thread(self.store.versions, manifest.model):
                self._spare.pop(manifest.reference, None)  # It was pruned.

    async def follow(self) -> None:
        """Poll the store until cancelled."""
        reachable = True
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.refresh_all()
                reachable = True
            except Exception as error:
                if reachable:
                    _log.warning("Cannot read the store; loaded versions serve on. %s", error)
                reachable = False

    async def _version(self, name: str, version: int) -> Served:
        if (live := self._live.get(name)) and live.manifest.version == version:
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
        return self._keep_spare(Served(manifest, engine))

    def _keep_spare(self, served: Served) -> Served:
        self._spare.pop(served.manifest.reference, None)
        self._spare[served.manifest.reference] = served
        if len(self._spare) > _SPARE_VERSIONS:
            del self._spare[next(iter(self._spare))]
        return served
