"""Which workers are alive.

A worker holds a lock for as long as it lives: on a file beside a SQLite database, or in
PostgreSQL. Its heartbeat is only for monitoring, since that would be late twice over: it takes a
timeout to notice a death, and a worker at the lowest priority can miss beats on a busy machine.
"""

import fcntl
import os
import secrets
import time
from pathlib import Path

import sqlalchemy as sa

from topicserve_core.jobs.database import HEARTBEATS, Database

# The first half of each advisory lock's key. The second is the worker's id.
_LOCK_CLASS = 0x746F7063
_HOLDERS = sa.text(
    "SELECT objid FROM pg_locks JOIN pg_database ON pg_database.oid = pg_locks.database "
    f"WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objsubid = 2 AND granted "
    "AND datname = current_database()"
)
# PostgreSQL then frees the lock of a machine that vanishes in 25 seconds, and not two hours.
_KEEPALIVE = (
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
)


class Liveness:
    """One worker's lock. The system releases it however the process ends."""

    def __init__(self, database: Database) -> None:
        # New for each process, so that no two workers ever share one.
        self.id = str(secrets.randbits(31))
        self._database = database
        self._connection: sa.Connection | None = None

    def hold(self) -> None:
        """Take the lock, or take it again if it was lost. Call this now and then."""
        with self._database.translate_errors():
            if self._database.file:
                self._hold_file(_folder(self._database.file) / self.id)
            else:
                self._hold_advisory_lock()

    def beat(self) -> None:
        now = time.time()
        with self._database.transaction() as connection:
            stale = (HEARTBEATS.c.worker == self.id) | (HEARTBEATS.c.time < now - 3_600)
            connection.execute(HEARTBEATS.delete().where(stale))
            connection.execute(HEARTBEATS.insert().values(worker=self.id, time=now))

    def _hold_file(self, path: Path) -> None:
        if not path.exists():
            path.parent.mkdir(0o700, exist_ok=True)
            # Locked before it has its name, or it could be cleared away as a dead worker's.
            unnamed = path.with_suffix(".new")
            fcntl.flock(os.open(unnamed, os.O_CREAT | os.O_WRONLY, 0o600), fcntl.LOCK_EX)
            unnamed.rename(path)

    def _hold_advisory_lock(self) -> None:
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
            return set(map(str, connection.scalars(_HOLDERS)))
        paths = _folder(database.file).glob("[0-9]*")
        return {path.name for path in paths if not path.suffix and _is_held(path)}


def _folder(database_file: Path) -> Path:
    return Path(f"{database_file}-workers")


def _is_held(path: Path) -> bool:
    """The file is deleted if not."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        path.unlink()
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
