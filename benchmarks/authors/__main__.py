"""Measure the author queries, with the server on one core and the load on another (Linux only)."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.authors import quality, scale, speed
from benchmarks.serving import peers
from benchmarks.serving.servers import running
from tests.support import COMMAND, DATA
from topicserve_client import TopicClient
from topicserve_core.corpus import read_corpus
from topicserve_core.store.store import Store

PARTS = ("quality", "speed", "scale")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.authors", description=__doc__)
    add = parser.add_argument
    add("--corpus", default="arxiv", help="a corpus in TOPICSERVE_DATA (default: arxiv)")
    add("--store", type=Path, help="a store with a model trained on it; else one is trained")
    add("--model", help="the model's name in that store (default: the corpus's name)")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to measure (default: all)")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))
    train_file, test_file = (DATA / f"{options.corpus}.{s}.jsonl.gz" for s in ("train", "test"))
    if not train_file.exists():
        raise SystemExit(f"There is no {train_file}. Set TOPICSERVE_DATA to the corpora's folder.")
    train, test = list(read_corpus(train_file)), list(read_corpus(test_file))
    model = options.model or options.corpus

    def report_speed(store: Path) -> None:
        with (
            running(peers.topicserve(store, model)) as server,
            running(peers.empty_handler()) as empty,
        ):
            speed.report(server, empty, model, [document.text for document in test])

    with tempfile.TemporaryDirectory() as folder:
        store = options.store or Path(folder, "store")
        if options.store is None:
            command = [COMMAND, "train", train_file, "--name", model, "--store", store]
            subprocess.run(command, check=True)
        # Before gRPC starts its threads, which inherit this.
        os.sched_setaffinity(0, {cores[-1]})
        if "quality" in options.parts:
            with (
                running(peers.topicserve(store, model)) as server,
                TopicClient(server.target) as client,
            ):
                quality.report(client, model, train, test)
        if "speed" in options.parts:
            report_speed(store)
        if "scale" in options.parts:
            larger = Path(folder, "larger")
            scale.publish(Store(store), model, train, Store(larger, create=True))
            report_speed(larger)


if __name__ == "__main__":
    main()
