"""What the commands print."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from topicserve_core.manifest import Manifest
from topicserve_core.system.terminal import escape_controls

_SHOWN_WORDS = 8
# Each score, and the key of its count.
_COUNTS = dict.fromkeys(("accuracy", "micro_f1", "calibration_error"), "held_out_labelled")
_COUNTS["perplexity"] = "perplexity_documents"


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """rich passes every string through here, those in a table's cells too."""
        return super().render_str(escape_controls(text), **options)


# Users' text stays text: a label such as [red] or :smile: is printed as it is.
out = _Console(markup=False, emoji=False, highlight=False)
err = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
if not out.is_terminal:
    out.width = 1_000  # In a pipe or a log, each row stays on one line.


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal, and a line for each stage in a log."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    with Progress(
        *columns, TimeElapsedColumn(), console=err, transient=True, disable=not err.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)

        def report(stage: str, done: float) -> None:
            stage = escape_controls(stage)
            if not err.is_terminal and stage != bar.tasks[0].description:
                err.print(stage)
            bar.update(task, description=stage, completed=done)

        yield report


def table(*headers: str) -> Table:
    return Table(*(Column(h, overflow="fold") for h in headers), box=None, pad_edge=False)


def print_version(manifest: Manifest) -> None:
    """Its size, topics and held-out scores."""
    out.print(
        f"{manifest.reference}: {manifest.kind}, {manifest.document_count:,} documents, "
        f"{manifest.author_count:,} authors, {manifest.term_count:,} terms\n"
    )
    topics = table("id", "topic", "share", "words")
    for topic in sorted(manifest.topics, key=lambda topic: topic.id):
        words = " ".join(word.replace(" ", "_") for word, _ in topic.words[:_SHOWN_WORDS])
        topics.add_row(str(topic.id), topic.name, f"{topic.share:.1%}", words)
    out.print(topics)
    out.print()
    for name in _COUNTS:
        if score := format_score(manifest.scores, name):
            out.print(f"Held-out {name.replace('_', ' ')} {score}")
    if not manifest.calibrated:
        out.print(
            "Confidence is not calibrated: that takes more labelled documents, chosen at random."
        )


def format_score(scores: Mapping[str, float], name: str) -> str:
    """With its 95% interval and its count. Empty if there were too few documents to take it on."""
    if name not in scores:
        return ""
    value, *interval = (
        f"{scores[key]:,.{0 if name == 'perplexity' else 3}f}"
        for key in (name, f"{name}_low", f"{name}_high")
        if key in scores
    )
    count = scores.get(_COUNTS[name], scores["held_out_documents"])
    return f"{value} ({' to '.join(interval) + ', ' if interval else ''}on {count:,.0f} documents)"
