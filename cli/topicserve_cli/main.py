"""The entry point. Each command is imported only when it runs, so that --help is quick."""

import io
import os
import signal
import sys
from importlib.metadata import version

from topicserve_cli.extras import advice_on_missing

_COMMANDS = {
    "train": ("train:train", "Train a model on a corpus, and publish it to the store."),
    "infer": ("infer:infer", "Write the topics and label of each document in a file."),
    "evaluate": ("evaluate:evaluate", "Score a model's labels, topics and author ranking."),
    "report": ("report:report", "Write an HTML page that shows what a model learned."),
    "label": ("label:label", "Label documents with a zero-shot language model."),
    "serve": ("serve:serve", "Serve the store's models over gRPC."),
    "worker": ("worker:worker", "Run fine-tune jobs."),
    "health": ("health:health", "Check that a server is serving."),
    "check-gpu": ("check_gpu:check_gpu", "Compare CUDA's answers and speed with the CPU's."),
    "models": ("models:app", "List, show, promote, roll back and prune models."),
}


def main() -> None:
    if os.getpid() == 1:  # In a container. The kernel drops a signal that PID 1 does not handle.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # In a pipe or a file, whatever the locale is.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        _run()
    except ModuleNotFoundError as error:
        sys.exit(advice_on_missing(error.name or "", "".join(sys.argv[1:2])))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `| head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _run() -> None:
    from cyclopts import App, Parameter

    from topicserve_cli.settings_file import apply_settings_file
    from topicserve_core.errors import TopicserveError

    app = App(
        name="topicserve",
        help="Topic models that follow your labels, authors and keywords, served over gRPC.",
        version=lambda: version("topicserve"),
        default_parameter=Parameter(negative=()),
        config=apply_settings_file,
    )
    for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"topicserve_cli.commands.{target}", name=name, help=summary, sort_key=order)
    try:
        app()
    except TopicserveError as error:
        sys.exit(f"Error: {error}")
