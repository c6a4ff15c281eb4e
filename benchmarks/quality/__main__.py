"""Rebuild the papers' tables on the corpora in TOPICSERVE_DATA, and print them in Markdown.

Each finished cell is kept in the cache, so a run resumes, and parts can run side by side.
Empty the cache after changing a model.
"""

import argparse
from pathlib import Path

from benchmarks.quality.results import NOT_RUN, Results
from benchmarks.quality.tables import TABLES
from tests.support import ROOT


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="default: all")
    add("--seeds", type=int, default=1, help="seeds for each cell (default: 1); 0 only prints")
    add(
        "--only",
        default="",
        metavar="REGEX",
        help="run only the cells whose names match; a name is like dvae,20ng,labels=none,topics=20",
    )
    add("--cache", type=Path, default=ROOT / ".cache" / "quality", help="default: .cache/quality")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    results = Results(options.cache, options.seeds, options.only)
    print(
        "A plain figure is from one seed. Otherwise it is the mean ± the standard deviation, with "
        f"the number of seeds in brackets. {NOT_RUN} was not run, or does not apply."
    )
    for name in options.tables:
        table = TABLES[name]
        print(f"\n### {table.__doc__}\n\n{table(results)}", flush=True)
    done = [figures for figures in results.asked.values() if figures]
    commits = ", ".join(sorted({figures["commit"] for figures in done}))
    minutes = sum(figures["cpu_seconds"] for figures in done) / 60
    print(
        f"\nThese {len(done)} runs took {minutes:.0f} CPU minutes, besides the expert and S2vNTM, "
        f"at {commits or 'no commit'}. {len(results.asked) - len(done)} cells were not run."
    )


if __name__ == "__main__":
    main()
