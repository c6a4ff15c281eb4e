"""The worker that a server keeps running beside itself."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_log = logging.getLogger(__name__)

_MIN_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30.0
_STOP_SECONDS = 5.0


class Command(NamedTuple):
    """Starts a process that stops when its standard input closes."""

    arguments: Sequence[str]
    environment: Mapping[str, str]


class ChildWorker:
    """The worker exits when its stdin closes, which happens however the server ends."""

    def __init__(self, command: Command) -> None:
        self._command = command
        # False between one child's death and the next one's start.
        self.alive = True

    async def supervise(self) -> None:
        """Keep a child running until cancelled, and then stop it."""
        pause = _MIN_BACKOFF_SECONDS
        while True:
            started = time.monotonic()
            try:
                ending = f"ended with status {await self._run()}"
            except OSError as error:
                ending = f"did not start ({error.strerror})"
            self.alive = False
            if time.monotonic() - started > _MAX_BACKOFF_SECONDS:
                pause = _MIN_BACKOFF_SECONDS
            _log.warning("The worker %s. Starting another in %g s", ending, pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _MAX_BACKOFF_SECONDS)

    async def _run(self) -> int:
        child = await asyncio.create_subprocess_exec(
            *self._command.arguments,
            stdin=asyncio.subprocess.PIPE,
            env={**os.environ, **self._command.environment},
        )
        self.alive = True
        try:
            return await child.wait()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                child.terminate()
                try:
                    await asyncio.wait_for(child.wait(), _STOP_SECONDS)
                except TimeoutError:
                    child.kill()
            raise
