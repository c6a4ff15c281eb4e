"""Measure topicserve and its peers, each on one core with the load on another (Linux only)."""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.serving import dense_model, load, peers, quality, report, workload
from tests.support import COMMAND, DATA
from topicserve_core.corpus import read_corpus


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    add("--corpus", default="arxiv", help="a corpus in TOPICSERVE_DATA (default: arxiv)")
    add("--store", type=Path, help="a store with a model trained on it; else one is trained")
    add("--model", help="the model's name in that store (default: the corpus's name)")
    add("--rounds", type=int, default=3, help="fresh starts of each server; medians are reported")
    add("--quick", action="store_true", help="one short round, only to check that it works")
    add("--json", type=Path, help="also write every round's figures to this file")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("The benchmark needs two cores: one for the server, one for the load.")
    train_file, test_file = (DATA / f"{options.corpus}.{s}.jsonl.gz" for s in ("train", "test"))
    if not train_file.exists():
        raise SystemExit(f"There is no {train_file}. Set TOPICSERVE_DATA to the corpora's folder.")
    train = [document.text for document in read_corpus(train_file)]
    test = list(read_corpus(test_file))
    model = options.model or options.corpus

    with tempfile.TemporaryDirectory() as folder:
        store = options.store or Path(folder, "store")
        if options.store is None:
            command = [COMMAND, "train", train_file, "--name", model, "--store", store]
            subprocess.run(command, check=True)
        dense_model.write(Path(folder), train)
        ours = peers.topicserve(store, model)
        servers = [ours, peers.plain_grpcio(Path(folder)), peers.empty_handler()]

        # Before gRPC starts its threads, which inherit this.
        os.sched_setaffinity(0, {cores[-1]})
        measurements: list[load.Measurement] = []
        for number in range(1 if options.quick else options.rounds):
            texts = workload.divide(train, [d.text for d in test], number, options.quick)
            for peer in servers:
                print(f"Round {number + 1}: {peer.name}", flush=True)
                with peers.running(peer, cores[0]) as server:
                    measurements += load.measure(peer, server, texts)
        with peers.running(ours, cores[0]) as server:
            scores = quality.measure(server.target, model, test)

    report.show(measurements, servers, scores, options.corpus)
    if options.json:
        figures = {"speed": [asdict(each) for each in measurements], "quality": asdict(scores)}
        options.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
