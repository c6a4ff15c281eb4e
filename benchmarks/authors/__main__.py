"""Measure the author queries, with the server on one core and the load on another (Linux only)."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.authors import quality, scale, speed
from benchmarks.harness import read, run_train
from benchmarks.serving import peers
from benchmarks.serving.servers import LOAD_CORE, running
from topicserve_client import TopicClient
from topicserve_core.store.store import Store

PARTS = ("ranking", "gensim", "interests", "speed", "scale")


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
    train, test = read(options.corpus, "train"), read(options.corpus, "test")
    model, parts = options.model or options.corpus, set(options.parts)

    def report_speed(store: Path, calls: int) -> None:
        with (
            running(peers.topicserve(store, model)) as server,
            running(peers.empty_handler()) as empty,
        ):
            speed.report(server, empty, model, [document.text for document in test], calls)

    with tempfile.TemporaryDirectory() as folder:
        store = options.store or Path(folder, "store")
        if options.store is None:
            run_train(options.corpus, model, store)
        # Before gRPC starts its threads, which inherit this.
        os.sched_setaffinity(0, {LOAD_CORE})
        if parts & {"ranking", "gensim", "interests"}:
            with (
                running(peers.topicserve(store, model)) as server,
                TopicClient(server.target) as client,
            ):
                if "ranking" in parts:
                    quality.report_ranking(client, model, train, test)
                if "gensim" in parts:
                    quality.report_subset(client, model, train, test)
                if "interests" in parts:
                    quality.report_interests(client, model, test)
        if "speed" in parts:
            report_speed(store, speed.CALLS)
        if "scale" in parts:
            larger = Path(folder, "larger")
            scale.publish(Store(store), model, train, Store(larger, create=True))
            report_speed(larger, speed.CALLS // 5)


if __name__ == "__main__":
    main()
