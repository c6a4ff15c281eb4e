"""Each client method's signature, documentation and request, written once for both clients.

A function here returns a plan. `TopicClient` and `AsyncTopicClient` make a method of it.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def documented_as(plan: Callable[..., Any], method: F) -> F:
    """Give a method its plan's name, parameters and docstring, for `help()` and for mocks."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [this, *inspect.signature(plan).parameters.values()]
    method.__name__ = method.__qualname__ = plan.__name__
    method.__doc__ = plan.__doc__
    method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return method


def bind(plan: Callable[..., Any], run: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """A client's method, which makes the plan and passes it to `run` with the connection."""

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return run(self._connection, plan(*args, **kwargs))

    return documented_as(plan, method)
