"""The scores found so far, kept beside the output so that a stopped run can resume."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from topicserve_core.errors import Conflict, InvalidInput

# The exclusive lock keeps a second run out, and ends with the process, however that ends.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS run (id INTEGER PRIMARY KEY, description TEXT);
CREATE TABLE IF NOT EXISTS scores (document INTEGER PRIMARY KEY, scores TEXT);
COMMIT;
"""


class Journal:
    """`scores` maps a document's position in the corpus to its score for each label."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        rows = database.execute("SELECT document, scores FROM scores")
        self.scores: dict[int, list[float]] = {row: json.loads(scores) for row, scores in rows}

    def add(self, scores: Mapping[int, list[float]]) -> None:
        with self._database:
            rows = [(row, json.dumps(values)) for row, values in scores.items()]
            self._database.executemany("INSERT INTO scores VALUES (?, ?)", rows)
        self.scores |= scores


@contextmanager
def open_journal(output: Path, run: dict[str, Any]) -> Iterator[Journal]:
    """`run` describes the work. The journal is deleted once the block ends without an error."""
    path = output.with_name(f"{output.name}.progress")
    try:
        with closing(sqlite3.connect(path, timeout=1)) as database:
            database.executescript(_SCHEMA)
            journal = Journal(database)
            try:
                if journal.scores:
                    _check_same(database, run, path)
                with database:
                    database.execute("REPLACE INTO run VALUES (0, ?)", [json.dumps(run)])
                yield journal
            except BaseException:
                if not journal.scores:
                    path.unlink()
                raise
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise Conflict(f"Another run is writing {output}. Wait, or choose another.") from None
        raise InvalidInput(
            f"Cannot keep progress in {path}: {error}. Check that its folder exists and can be "
            "written, or delete the file to start again."
        ) from None
    path.unlink()


def _check_same(database: sqlite3.Connection, run: dict[str, Any], path: Path) -> None:
    [(description,)] = database.execute("SELECT description FROM run")
    before = json.loads(description)
    # Compared as text, since the order of the labels matters too.
    changes = [
        f"{name.replace('_', ' ')} was {json.dumps(before.get(name), ensure_ascii=False)}"
        for name, value in run.items()
        if json.dumps(value) != json.dumps(before.get(name))
    ]
    if changes:
        raise Conflict(
            f"{path} holds an unfinished run with other settings ({'; '.join(changes)}). "
            "Run it as before to resume, or delete that file to start again."
        )
