"""Which version of a model is live, and which is the candidate."""

from collections.abc import Callable

from topicserve_core.errors import NotReady
from topicserve_core.record import Record
from topicserve_core.store.objects import Objects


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
            earlier=(*self.earlier, *replaced),
        )

    def proposing(self, version: int) -> "Aliases":
        return self.model_copy(update={"candidate": version})


class AliasLog:
    """A model's aliases as numbered, create-only entries: a folder has no compare-and-swap."""

    def __init__(self, objects: Objects, name: str) -> None:
        self._objects = objects
        self._prefix = f"models/{name}/aliases"

    def read(self) -> Aliases:
        return self._last()[1]

    def update(self, change: Callable[[Aliases], Aliases]) -> Aliases:
        """Apply a change to the newest aliases. It is called again if another writer wins."""
        while True:
            number, old = self._last()
            new = change(old)
            key = f"{self._prefix}/{number + 1}.json"
            if new == old or self._objects.create(key, new.model_dump_json().encode()):
                return new

    def _last(self) -> tuple[int, Aliases]:
        if not (numbers := self._objects.numbers(self._prefix)):
            return 0, Aliases()
        key = f"{self._prefix}/{numbers[-1]}.json"
        try:
            return numbers[-1], Aliases.model_validate_json(self._objects.read(key))
        except ValueError:
            raise NotReady(
                f"{key} in the store is damaged. Delete it to undo its change."
            ) from None
