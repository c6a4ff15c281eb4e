"""The few kinds of error that a user can cause or act on.

The server turns each kind into a gRPC status, and the command line prints its message.
"""

import traceback
from collections.abc import Collection, Sequence

from rapidfuzz import fuzz, process, utils

from topicserve_core.system.terminal import escape_controls

_QUOTED_CHARACTERS = 80


class TopicserveError(Exception):
    """An error whose message says what went wrong, where, and what to do.

    `field` is the request field at fault; `suggestions` are near matches for a bad name.
    """

    def __init__(self, message: str, *, field: str = "", suggestions: Sequence[str] = ()) -> None:
        super().__init__(escape_controls(message) + did_you_mean(suggestions))
        self.field = field
        self.suggestions = list(suggestions)


class InvalidInput(TopicserveError):
    """The request, file or option is wrong in itself."""


class NotFound(TopicserveError):
    """No such model, version, topic, author or job."""


class Conflict(TopicserveError):
    """The id is already taken by something else."""


class NotReady(TopicserveError):
    """The request is well formed, but this model or installation cannot meet it."""


class Unavailable(TopicserveError):
    """The same request may succeed later."""


class Overloaded(Unavailable):
    """The server has more work waiting than it can do in time."""

    def __init__(self) -> None:
        super().__init__("The server is overloaded. Retry shortly.")


class Unauthenticated(TopicserveError):
    """The caller gave no token that the server knows."""


class NotAllowed(TopicserveError):
    """The caller's token does not cover this request."""


def safe_traceback(error: Exception) -> str:
    """An unexpected error's type and frames. Its message is left out: it could quote a document."""
    return f"{type(error).__name__}:\n{''.join(traceback.format_tb(error.__traceback__))}"


def quoted(text: str) -> str:
    """Quote a user's string for a message, cut short so that it fits in a gRPC trailer."""
    return repr(text if len(text) <= _QUOTED_CHARACTERS else text[:_QUOTED_CHARACTERS] + "…")


def did_you_mean(suggestions: Sequence[str]) -> str:
    """A sentence to add to a message, or nothing."""
    return f" Did you mean {' or '.join(map(quoted, suggestions))}?" if suggestions else ""


def near_matches(name: str, choices: Collection[str], limit: int = 3) -> list[str]:
    """The choices that `name` could be a misspelling of, closest first."""
    matches = process.extract(
        name[:200],
        list(choices),
        scorer=fuzz.QRatio,
        processor=utils.default_process,
        limit=limit,
        score_cutoff=60,
    )
    return [choice for choice, _, _ in matches]
