"""The entry point. Each command is imported only when it runs, so that --help is quick."""

import sys
from importlib.metadata import version

# Any other missing module belongs to the `cpu` and `gpu` extras.
TRAIN_MODULES = {"torch", "onnx", "sklearn", "yaml"}
_COMMANDS = {
    "train": ("train:train", "Train a model on a corpus, and publish it to the store."),
    "infer": ("infer:infer", "Write the topics and label of each document in a file."),
    "evaluate": ("evaluate:evaluate", "Score a model's labels, topics and author ranking."),
    "label": ("label:label", "Label documents with a zero-shot language model."),
    "serve": ("serve:serve", "Serve the store's models over gRPC."),
    "worker": ("worker:worker", "Run fine-tune jobs."),
    "models": ("models:app", "List, show, promote, roll back and prune models."),
}


def main() -> None:
    try:
        _run()
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        trains = sys.argv[1:2] in (["train"], ["worker"])
        extras = "cpu,train" if module in TRAIN_MODULES or trains else "cpu"
        if sys.argv[1:2] == ["label"]:
            extras = "cpu,label"
        sys.exit(
            f"This command needs {module}, which is not installed. In a clone of topicserve, run\n"
            f'    pip install ".[{extras}]"\n'
            "with gpu in place of cpu to serve on CUDA."
        )
    except KeyboardInterrupt:
        sys.exit(130)


def _run() -> None:
    from cyclopts import App, Parameter

    from topicserve_core.errors import TopicserveError

    app = App(
        name="topicserve",
        help="Topic models that follow your labels, authors and keywords, served over gRPC.",
        version=lambda: version("topicserve"),
        default_parameter=Parameter(negative=()),
    )
    for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"topicserve_cli.{target}", name=name, help=summary, sort_key=order)
    try:
        app()
    except TopicserveError as error:
        sys.exit(f"Error: {error}")
