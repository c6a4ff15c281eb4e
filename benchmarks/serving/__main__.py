"""Measure topicserve and its peers, each on one core with the load on another (Linux only)."""

import argparse
import os
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks.harness import CORES, note
from benchmarks.serving import peers
from benchmarks.serving.parts import feed, loads, mixed, overload, processes, startup, wide
from benchmarks.serving.servers import LOAD_CORE
from benchmarks.serving.workload import Corpus, Effort

PARTS = ("loads", "mixed", "overload", "feed", "processes", "startup", "wide")
QUICK = Effort(1, 1, seconds=0.5, warm_up_texts=512, arrival_rate=100, max_texts=1_600)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.serving",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to measure")
    add(
        "--corpora",
        nargs="+",
        default=["arxiv", "agnews", "20ng"],
        help="in TOPICSERVE_DATA; overload, feed, processes and wide use only the first",
    )
    others = list(peers.OTHERS)
    add("--peers", nargs="*", choices=others, default=others, help="give none for topicserve alone")
    add("--store", type=Path, help="has a model named after each corpus, or gets one trained")
    add("--rounds", type=int, default=3, help="fresh starts of topicserve; medians are reported")
    add("--peer-rounds", type=int, default=1, help="fresh starts of each peer")
    add("--seconds", type=float, default=3, help="the longest that one load lasts")
    add("--warm-up", type=int, default=12_800, help="texts sent before the loads")
    add("--rate", type=float, default=100, help="calls a second, for the fixed arrival rate")
    add("--quick", action="store_true", help="one short round, only to check that it works")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    if len(CORES) < 2:
        raise SystemExit("The benchmark needs two cores: one for the server, one for the load.")
    effort = Effort(
        options.rounds, options.peer_rounds, options.seconds, options.warm_up, options.rate
    )
    with tempfile.TemporaryDirectory() as folder:
        store = (options.store or Path(folder)).resolve()
        corpora = [Corpus(c, store, QUICK if options.quick else effort) for c in options.corpora]
        first = corpora[0]
        steps: dict[str, list[Callable[[], None]]] = {
            "loads": [partial(loads.report, corpus, options.peers) for corpus in corpora],
            "mixed": [partial(mixed.report, corpora)],
            "overload": [partial(overload.report, first)],
            "feed": [partial(feed.report, first)],
            "processes": [partial(processes.report, first)],
            "startup": [startup.report],
            "wide": [partial(wide.report, first)],
        }
        if set(options.parts) != {"startup"}:
            for corpus in corpora if {"loads", "mixed"} & set(options.parts) else [first]:
                corpus.train_if_missing()
        failed = [part for part in options.parts for step in steps[part] if not _run(part, step)]
    note("Finished")
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}.")


def _run(part: str, step: Callable[[], None]) -> bool:
    """A part that fails does not cost the figures of the rest."""
    cores = CORES if part in ("processes", "wide") else [LOAD_CORE]
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
    try:
        step()
    except Exception:
        traceback.print_exc()
        return False
    return True


if __name__ == "__main__":
    main()
