"""Queries on one version's authors."""

from pathlib import Path

from topicserve_core.authors.directory import Directory
from topicserve_core.authors.layout import AuthorTables


class AuthorIndex:
    """Opening one only maps a file. It never changes, so any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self._tables = AuthorTables.read(folder)
        self.directory = Directory(self._tables)
