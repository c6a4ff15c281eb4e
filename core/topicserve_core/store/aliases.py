"""Which version of a model is live, and which is the candidate."""

from collections.abc import Callable
from contextlib import suppress

from topicserve_core.errors import NotReady
from topicserve_core.record import Record
from topicserve_core.store.objects import Objects
from topicserve_core.store.references import check_name

# How many rollbacks can follow one another. Every entry in the log holds that many versions.
_ROLLBACK_DEPTH = 100


class Aliases(Record):
    live: int | None = None
    candidate: int | None = None
    # The versions that were live before, oldest first. A rollback takes the last.
    earlier: tuple[int, ...] = ()

    def promoting(self, version: int) -> "Aliases":
        replaced = () if self.live in (None, version) else (self.live,)
        return Aliases(
            live=version,
            candidate=None if self.candidate == version else self.candidate,
            earlier=(*self.earlier, *replaced)[-_ROLLBACK_DEPTH:],
        )

    def proposing(self, version: int | None) -> "Aliases":
        return self.model_copy(update={"candidate": version})


class AliasLog:
    """Each model's aliases as numbered, create-only entries: a folder has no compare-and-swap."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        # The number of each model's last entry, when it was last read.
        self._seen: dict[str, int] = {}

    def read(self, name: str) -> Aliases:
        """Servers poll this, so a log that has not grown costs two reads, however long it is."""
        if (number := self._seen.get(name)) and not self._objects.exists(_key(name, number + 1)):
            with suppress(FileNotFoundError):
                return self._entry(name, number)
        return self._last(name)[1]

    def update(self, name: str, change: Callable[[Aliases], Aliases]) -> Aliases:
        """Apply a change to the newest aliases. It is called again if another writer wins."""
        while True:
            number, old = self._last(name)
            new = change(old)
            data = new.model_dump_json().encode()
            if new == old or self._objects.create(_key(name, number + 1), data):
                return new

    def numbers(self, name: str) -> list[int]:
        return self._objects.numbers(f"models/{check_name(name)}/aliases")

    def has_named(self, name: str, version: int, *, after: int) -> bool:
        """Whether the version was live or the candidate in any entry after this one."""
        entries = (self._entry(name, n) for n in reversed(self.numbers(name)) if n > after)
        return any(version in (entry.live, entry.candidate) for entry in entries)

    def _last(self, name: str) -> tuple[int, Aliases]:
        if numbers := self.numbers(name):
            self._seen[name] = numbers[-1]
            with suppress(FileNotFoundError):  # The model is being deleted.
                return numbers[-1], self._entry(name, numbers[-1])
        self._seen.pop(name, None)
        return 0, Aliases()

    def _entry(self, name: str, number: int) -> Aliases:
        try:
            return Aliases.model_validate_json(self._objects.read(_key(name, number)))
        except ValueError:
            raise NotReady(
                f"{_key(name, number)} in the store is damaged. Delete it to undo its change."
            ) from None


def _key(name: str, number: int) -> str:
    return f"models/{name}/aliases/{number}.json"
