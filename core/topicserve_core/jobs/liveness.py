"""Which workers are alive.

A worker holds a lock for as long as it lives: on a folder beside a SQLite database, or an advisory
lock in PostgreSQL. Its heartbeat is only for monitoring: it would take a timeout to show a death,
and a worker at the lowest priority can miss beats on a busy machine.
"""

import secrets
import time
from collections.abc import Iterable
from pathlib import Path

import sqlalchemy as sa

from topicserve_core.io.lock import delete_if_unlocked, keep_folder
from topicserve_core.jobs.database import HEARTBEATS, Database
from topicserve_core.jobs.records import Job

# The first half of each advisory lock's key. The second is the worker's id.
_LOCK_CLASS = 0x746F7063
_LOCK_OWNERS = sa.text(
    "SELECT objid FROM pg_locks JOIN pg_database ON pg_database.oid = pg_locks.database "
    f"WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objsubid = 2 AND granted "
    "AND datname = current_database()"
)
# PostgreSQL then frees the lock of a machine that vanishes in 25 seconds, and not two hours.
_KEEPALIVE = (
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
)
# A restart of PostgreSQL drops every lock, and living workers take theirs again within this time.
_RECONNECT_SECONDS = 3


class Liveness:
    """One worker's lock. The system releases it however the process ends."""

    def __init__(self, database: Database) -> None:
        # New for each process, so that no two workers ever share one.
        self.id = str(secrets.randbits(31))
        self._database = database
        self._connection: sa.Connection | None = None

    def acquire(self) -> None:
        """Take the lock, or take it again if it was lost. Call this now and then."""
        with self._database.translate_errors():
            if not self._database.file:
                self._acquire_advisory_lock()
            elif not (path := _folder(self._database.file) / self.id).exists():
                path.parent.mkdir(0o700, exist_ok=True)
                keep_folder(path)

    def beat(self) -> None:
        now = time.time()
        with self._database.transaction() as connection:
            stale = (HEARTBEATS.c.worker == self.id) | (HEARTBEATS.c.time < now - 3_600)
            connection.execute(HEARTBEATS.delete().where(stale))
            connection.execute(HEARTBEATS.insert().values(worker=self.id, time=now))

    def _acquire_advisory_lock(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            connection = self._database.engine.connect()
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(_KEEPALIVE)
            connection.exec_driver_sql(f"SELECT pg_advisory_lock({_LOCK_CLASS}, {self.id})")
        else:
            connection.exec_driver_sql("SELECT 1")
        self._connection = connection


def living_workers(database: Database) -> set[str]:
    with database.transaction() as connection:
        if not database.file:
            return set(map(str, connection.scalars(_LOCK_OWNERS)))
        paths = _folder(database.file).glob("[0-9]*")
        return {path.name for path in paths if not delete_if_unlocked(path) and path.exists()}


def dead_workers(database: Database, jobs: Iterable[Job]) -> set[str]:
    """Of those that claimed these jobs."""
    dead = {job.worker for job in jobs if job.worker}
    if dead:
        dead -= living_workers(database)
    if dead and not database.file:
        time.sleep(_RECONNECT_SECONDS)
        dead -= living_workers(database)
    return dead


def _folder(database_file: Path) -> Path:
    return Path(f"{database_file}-workers")
