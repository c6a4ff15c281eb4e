"""How a long task says where it is."""

from collections.abc import Callable

# Called with the stage in words and the share done, from 0 to 1. It may raise to stop the task.
Progress = Callable[[str, float], None]


def silent(stage: str, done: float) -> None:
    pass


def between(progress: Progress, start: float, end: float) -> Progress:
    """The progress of one part of a task."""
    return lambda stage, done: progress(stage, start + done * (end - start))
