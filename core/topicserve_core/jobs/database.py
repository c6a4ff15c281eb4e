"""The job database: SQLite inside a folder store, or PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from topicserve_core.errors import InvalidInput, NotReady, Unavailable
from topicserve_core.store import disk
from topicserve_core.store.objects import Objects

_MIN_SQLITE = (3, 35)  # For RETURNING.
_SQLITE_LOCK_SECONDS = 30
# So that a server that has gone silent is an error in seconds. The URL may override them.
_POSTGRES_OPTIONS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "20000"}

JOBS = sa.Table(
    "topicserve_jobs",
    sa.MetaData(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("model", sa.Text, nullable=False, index=True),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("request", sa.Text, nullable=False),
    sa.Column("documents", sa.Text),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("stage", sa.Text, nullable=False, default=""),
    sa.Column("progress", sa.Double, nullable=False, default=0.0),
    sa.Column("result", sa.Text),
    sa.Column("error", sa.Text, nullable=False, default=""),
    sa.Column("worker", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("publishing", sa.Boolean, nullable=False, default=False),
    sa.Column("created", sa.Double, nullable=False, default=time.time),
    sa.Column("updated", sa.Double, nullable=False, default=time.time, onupdate=time.time),
    sqlite_autoincrement=True,
)
HEARTBEATS = sa.Table(
    "topicserve_heartbeats",
    JOBS.metadata,
    sa.Column("worker", sa.Text, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
)
# The timeout frees the lock if its holder hangs.
_POSTGRES_SERIALIZE = (
    "SET LOCAL idle_in_transaction_session_timeout = '30s'; SELECT pg_advisory_xact_lock(7426)"
)
# VACUUM FULL would copy the old rows that any open transaction could still see.
_POSTGRES_REWRITE = f"""
    SET LOCAL lock_timeout = '30s'; LOCK {JOBS.name};
    CREATE TEMPORARY TABLE kept ON COMMIT DROP AS TABLE {JOBS.name};
    TRUNCATE {JOBS.name}; INSERT INTO {JOBS.name} TABLE kept; ANALYZE {JOBS.name}
"""


class Database:
    """Safe to share between threads. It connects, and makes its tables, when it is first used.

    Any failure of the database is Unavailable.
    """

    def __init__(self, objects: Objects, jobs_url: str | None) -> None:
        """Raises NotReady if this store can have no jobs without a `jobs_url`."""
        url = _parse(jobs_url) if jobs_url else _inside(objects)
        # None for PostgreSQL.
        self.file = Path(str(url.database)) if url.drivername == "sqlite" else None
        if self.file and sqlite3.sqlite_version_info < _MIN_SQLITE:
            raise NotReady(
                f"Jobs need SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
                "Use a newer Python build, or --jobs-url postgresql://USER@HOST/DATABASE."
            )
        self._root = None if jobs_url else objects.root
        self.engine = sa.create_engine(
            url,
            hide_parameters=True,
            pool_pre_ping=not self.file,
            connect_args={"timeout": _SQLITE_LOCK_SECONDS} if self.file else {},
        )
        self._preparing = threading.Lock()
        self._prepared = False

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """For any use of `engine`."""
        try:
            with self._preparing:
                if not self._prepared:
                    self._prepare()
                    self._prepared = True
            yield
        except (sa.exc.SQLAlchemyError, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"The job database failed: {cause}") from error

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.translate_errors(), self.engine.begin() as connection:
            yield connection

    def serialize(self, connection: sa.Connection) -> None:
        """Wait for every other transaction that called this. SQLite has one writer anyway."""
        if not self.file:
            connection.exec_driver_sql(_POSTGRES_SERIALIZE)

    def vacuum(self) -> None:
        """Rewrite the jobs, so that no free page or SQLite log keeps what they used to hold."""
        if not self.file:
            with self.transaction() as connection:
                connection.exec_driver_sql(_POSTGRES_REWRITE)
            return
        with self.translate_errors(), self.engine.connect() as connection:
            run = connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql
            run("VACUUM")
            deadline = time.monotonic() + _SQLITE_LOCK_SECONDS
            # It gives way at once to another process's checkpoint.
            while run("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    raise OSError("a reader keeps its write-ahead log from being emptied")
                time.sleep(0.05)

    def _prepare(self) -> None:
        if self._root:
            disk.make_private(self._root)
        if self.file:
            self.file.parent.mkdir(0o700, exist_ok=True)
            with suppress(FileExistsError):  # SQLite gives its other files the same mode.
                self.file.touch(0o600, exist_ok=False)
        try:
            self._create_tables()
        except sa.exc.DBAPIError:
            if self.file:  # Another process was doing the same.
                time.sleep(0.5)
            else:
                self._create_database()
            self._create_tables()

    def _create_database(self) -> None:
        """If it exists, or this user may not create it, the next connection says what is wrong."""
        url = self.engine.url
        server = sa.create_engine(
            url.set(database="postgres"), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
        )
        name = server.dialect.identifier_preparer.quote_identifier(str(url.database))
        with suppress(sa.exc.DBAPIError), server.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")

    def _create_tables(self) -> None:
        with self.engine.begin() as connection:
            if self.file:  # So that reading a job never waits for a worker.
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            self.serialize(connection)
            JOBS.metadata.create_all(connection)


def _inside(objects: Objects) -> sa.URL:
    if objects.root is None:
        raise NotReady(
            "A store at a URL cannot hold the job database. To fine-tune, start servers and "
            "workers with --jobs-url postgresql://USER@HOST/DATABASE."
        )
    objects.require_writable()
    return sa.URL.create("sqlite", database=str(objects.root / disk.SQLITE_FILE))


def _parse(jobs_url: str) -> sa.URL:
    try:
        url = sa.make_url(jobs_url)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url and url.database and url.get_backend_name() in ("postgres", "postgresql"):
        if "@" in f"{url.host}{url.database}":  # The password's end, which errors would quote.
            raise InvalidInput("--jobs-url must be like USER:PASSWORD@HOST. Write other @s as %40.")
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})
    if url and url.database and url.drivername == "sqlite":
        return url.set(database=str(Path(url.database).resolve()))
    # The URL is not quoted, since it may hold a password.
    raise InvalidInput(
        "--jobs-url must be like postgresql://USER:PASSWORD@HOST/DATABASE, or sqlite:///FILE."
    )
