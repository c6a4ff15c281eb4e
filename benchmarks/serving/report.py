"""Prints the figures, as Markdown tables."""

from statistics import median

from benchmarks.serving.load import Measurement
from benchmarks.serving.peers import Peer
from benchmarks.serving.quality import Quality
from benchmarks.serving.workload import SHAPES

COLUMNS = {
    "documents_per_second": ("documents/s", ",.0f"),
    "p50_ms": ("p50 ms", ".2f"),
    "p99_ms": ("p99 ms", ".2f"),
    "cpu_us_per_document": ("CPU µs/document", ",.0f"),
    "memory_mib": ("MiB", ",.0f"),
}


def show(measurements: list[Measurement], peers: list[Peer], scores: Quality, corpus: str) -> None:
    """Each figure is the median over rounds. The first peer is compared with the best rival."""
    for shape in SHAPES:
        rounds = [each for each in measurements if each.shape == shape.name]
        figures = {peer.name: _medians(rounds, peer) for peer in peers}
        print(f"\n{shape.name} ({rounds[0].calls:,} calls a round)\n")
        _row("server", *(title for title, _ in COLUMNS.values()))
        _row(*["---"] * (len(COLUMNS) + 1))
        for name, row in figures.items():
            _row(name, *(format(row[column], spec) for column, (_, spec) in COLUMNS.items()))

        ours, rivals = figures[peers[0].name], [figures[peer.name] for peer in peers if peer.rival]
        speed = ours["documents_per_second"] / max(row["documents_per_second"] for row in rivals)
        latency = ours["p50_ms"] / min(row["p50_ms"] for row in rivals)
        print(f"\nAgainst the best peer: {speed:.2f} times the rate, {latency:.2f} times the p50.")

    print(
        f"\n{corpus}.test through the server, {scores.documents:,} documents: "
        f"accuracy {scores.accuracy:.4f}, calibration error {scores.calibration_error:.4f}, "
        f"no label for {scores.abstained_share:.2%}."
    )


def _medians(rounds: list[Measurement], peer: Peer) -> dict[str, float]:
    own = [each for each in rounds if each.peer == peer.name]
    return {column: median(getattr(each, column) for each in own) for column in COLUMNS}


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")
