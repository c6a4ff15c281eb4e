"""How callers name a version: news, news@3 or news@candidate."""

import re
from typing import Literal, NamedTuple, Self

from topicserve_core.errors import InvalidInput, quoted

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_VERSION = re.compile(r"[1-9][0-9]{0,8}")


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def check_name(name: str) -> str:
    """Return a model's name if it is one. Names are paths in the store, so this guards it."""
    if not is_name(name):
        raise InvalidInput(
            f"{quoted(name)} is not a model name. Use up to 64 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit.",
            field="model",
        )
    return name


class Reference(NamedTuple):
    name: str
    target: int | Literal["live", "candidate"]

    @property
    def is_numbered(self) -> bool:
        return isinstance(self.target, int)

    @classmethod
    def parse(cls, text: str) -> Self:
        name, at, target = text.partition("@")
        check_name(name)
        if not at or target == "live":
            return cls(name, "live")
        if target == "candidate":
            return cls(name, "candidate")
        if _VERSION.fullmatch(target):
            return cls(name, int(target))
        raise InvalidInput(
            f"{quoted(text)} names no version. Use {name}, {name}@3 or {name}@candidate.",
            field="model",
        )
