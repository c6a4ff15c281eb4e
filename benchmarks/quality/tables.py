"""The tables, in Markdown. Each asks `Results` for its figures, which runs what is missing."""

import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product

from benchmarks.harness import markdown
from benchmarks.quality import paper
from benchmarks.quality.cell import Cell
from benchmarks.quality.corpora import SUBSET_SIZES
from benchmarks.quality.ours import EXPERT_SAMPLE
from benchmarks.quality.results import NOT_RUN, Results, save
from tests.support import ROOT

LABEL_COUNTS = {"20ng": 20, "agnews": 4, "dbpedia14": 14, "arxiv": 10, "r8": 8, "banking77": 77}
BACKBONES = ("dvae", "etm", "ecrtm", "scholar", "ctm")
_CLUSTERING = {"topic_quality": "topic quality", "purity": "purity", "nmi": "NMI"}
_RANKING = {
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "top_3_accuracy": "top-3 accuracy",
    "top_5_accuracy": "top-5 accuracy",
}
_Row = tuple[Sequence[str], Sequence[str], Sequence[float]]


def accuracy(results: Results) -> str:
    """Labels, with default settings"""

    def row(title: str, method: str, key: str, digits: int = 3) -> _Row:
        seeds = 1 if method in ("svm", "tomotopy") else None
        cells = (Cell(method, corpus) for corpus in LABEL_COUNTS)
        return [title], [results.figure(cell, key, digits, seeds) for cell in cells], []

    rows = [
        row("**accuracy, topicserve**", "dvae", "accuracy", 4),
        row("accuracy, TF-IDF and linear SVM", "svm", "accuracy", 4),
        row("accuracy, tomotopy's Labeled LDA", "tomotopy", "accuracy", 4),
        row("**calibration error, topicserve**", "dvae", "calibration_error"),
        row("calibration error, Labeled LDA", "tomotopy", "calibration_error"),
        row("macro F1, topicserve", "dvae", "macro_f1"),
        row("macro F1, SVM", "svm", "macro_f1"),
        row("AUC, topicserve", "dvae", "auc"),
        row("share given no label, topicserve", "dvae", "abstained_share"),
        row("CPU seconds to train, topicserve", "dvae", "training_seconds", 0),
    ]
    return _table(["", *LABEL_COUNTS], rows)


def topics(results: Results) -> str:
    """Topics, with default settings"""
    titles = {
        "topic_quality": "topic quality",
        "c_v": "C_V",
        "diversity": "diversity",
        "npmi": "NPMI",
        "strict_topic_quality": "strict topic quality",
    }
    methods = [("topicserve", "dvae", None), ("Labeled LDA", "tomotopy", 1)]
    rows = [
        (
            [f"{title}, {name}"],
            [results.figure(Cell(method, corpus), key, 3, seeds) for corpus in LABEL_COUNTS],
            [],
        )
        for (key, title), (name, method, seeds) in product(titles.items(), methods)
    ]
    words = [
        ([name], [", ".join(top)], [])
        for run in results.runs(Cell("dvae", "20ng"))[:1]
        for name, top in run["words"].items()
    ]
    return f"{_table(['', *LABEL_COUNTS], rows)}\n\n{_table(['20ng, seed 0', 'words'], words)}"


def few_labels(results: Results) -> str:
    """5% of 20ng's labels"""
    methods = {"topicserve": Cell("dvae", "20ng", "5%"), "SVM": Cell("svm", "20ng", "5%")}
    return _compare(results, methods, {"accuracy": "accuracy", "macro_f1": "macro F1"})


def multi_label(results: Results) -> str:
    """Several labels to a document: arxiv's categories"""
    measures = {"micro_f1": "micro F1", "macro_f1": "macro F1", "auc": "AUC"}
    methods = {"topicserve": "dvae", "one-against-rest SVM": "svm"}
    cells = {name: Cell(method, "arxiv", "categories") for name, method in methods.items()}
    return _compare(results, cells, measures)


def zero_shot(results: Results) -> str:
    """Labels from the zero-shot expert, on agnews"""
    measures = {
        "accuracy": "accuracy",
        "labelled_share": "share that it labels",
        "labelled_accuracy": "accuracy on those",
    }
    expert = {f"the expert, on {EXPERT_SAMPLE} training rows": Cell("expert", "agnews")}
    models = {
        "topicserve, from the expert's labels": Cell("dvae", "agnews", "expert"),
        "SVM, from the expert's labels": Cell("svm", "agnews", "expert"),
        "topicserve, from those rows' true labels": Cell("dvae", "agnews", "sample"),
    }
    scored = {"accuracy": "accuracy on the test file", "topic_quality": "topic quality"}
    return f"{_compare(results, expert, measures, 1)}\n\n{_compare(results, models, scored)}"


def coherence(results: Results) -> str:
    """C_V beside gensim's: 20 topics on the wikipedia file"""
    runs = results.runs(Cell("coherence", "20ng"), 1)
    if not runs:
        return "Not run."
    [run] = runs
    keys = {"c_v": ".6f", "reading_seconds": ".1f", "scoring_seconds": ".2f", "seconds": ".1f"}
    rows = [
        ([name], [format(run[prefix + key], form) for key, form in keys.items()], [])
        for name, prefix in [("topicserve", ""), ("gensim", "gensim_")]
    ]
    return (
        f"{_table(['', 'C_V', 'CPU seconds to read', 'to score', 'in all'], rows)}\n\n"
        f"Ours is {run['gensim_seconds'] / run['seconds']:.1f} times as fast in all. "
        f"No topic's C_V differs by more than {run['largest_difference']:.0e}."
    )


def backbones(results: Results) -> str:
    """FANToM's table 1: each backbone, without and with label alignment"""
    rows = []
    for i, corpus in enumerate(paper.CORPORA):
        cell = Cell("tomotopy", corpus)
        figures = [results.figure(cell, key, max_seeds=1) for key in _CLUSTERING]
        rows.append(([corpus, "Labeled LDA", "yes"], figures, paper.TABLE_1["tomotopy", True][i]))
        for backbone, aligned in product(BACKBONES, (False, True)):
            cell = _one_topic_each(backbone, corpus, aligned=aligned)
            names = [corpus, backbone.upper(), "yes" if aligned else "no"]
            figures = [results.figure(cell, key) for key in _CLUSTERING]
            rows.append((names, figures, paper.TABLE_1[backbone, aligned][i]))
    return _table(["corpus", "model", "aligned", *_CLUSTERING.values(), "the paper's"], rows)


def ctm(results: Results) -> str:
    """CTM beside DVAE, on random subsets"""
    measures = {"accuracy": "accuracy", **_CLUSTERING}
    models = [("dvae", "default"), ("ctm", "default"), ("ctm", "paper")]
    rows = []
    for corpus, (backbone, preset), aligned in product(("20ng", "agnews"), models, (False, True)):
        whole = _one_topic_each(backbone, corpus, aligned=aligned)
        cell = replace(whole, preset=preset, subset=True)
        names = [corpus, backbone.upper(), preset, "yes" if aligned else "no"]
        rows.append((names, [results.figure(cell, key) for key in measures], []))
    table = _table(["corpus", "model", "preset", "aligned", *measures.values()], rows)
    return "Each has {:,} training and {:,} test documents.\n\n{}".format(*SUBSET_SIZES, table)


def authors(results: Results) -> str:
    """FANToM's table 2: labels (L) and authors (A), on arxiv"""
    count = LABEL_COUNTS["arxiv"]
    cells = {
        "ATM": Cell("atm", "arxiv", "none", topics=count),
        "DVAE": _one_topic_each("dvae", "arxiv", aligned=False),
        "FANToM(L)": _one_topic_each("dvae", "arxiv"),
        "FANToM(A)": Cell("dvae", "arxiv", "none", topics=count),
        "FANToM": Cell("dvae", "arxiv", topics=count),
    }
    rows = [
        ([name], [results.figure(cell, key) for key in _CLUSTERING], paper.TABLE_2[name])
        for name, cell in cells.items()
    ]
    return _table(["model", *_CLUSTERING.values(), "the paper's"], rows)


def classification(results: Results) -> str:
    """FANToM's tables 7 and 8: labels of unseen documents"""
    rows = []
    for (i, corpus), preset in product(enumerate(paper.CORPORA), ("default", "paper")):
        cell = Cell("dvae", corpus, preset=preset)
        figures = [results.figure(cell, key) for key in _RANKING]
        rows.append(([corpus, preset], figures, [paper.TABLES_7_AND_8[k][i] for k in _RANKING]))
    return _table(["corpus", "preset", *_RANKING.values(), "the paper's"], rows)


def half_labelled(results: Results) -> str:
    """FANToM's table 4: half of the documents unlabelled, and topics with no label"""
    keys = ("accuracy", "c_v", "diversity", "topic_quality")
    rows = []
    for (i, corpus), count, backbone, aligned in product(
        enumerate(paper.CORPORA), (50, 200), BACKBONES, (False, True)
    ):
        cell = Cell(backbone, corpus, "50%" if aligned else "none", corpus != "arxiv", count)
        names = [corpus, str(count), backbone.upper(), "yes" if aligned else "no"]
        figures = [results.figure(cell, key) for key in keys]
        rows.append((names, figures, [paper.TABLE_4[backbone, aligned, count][i]]))
    measures = ["accuracy", "C_V", "diversity", "topic quality", "the paper's topic quality"]
    return _table(["corpus", "topics", "model", "aligned", *measures], rows)


def seeded(results: Results) -> str:
    """S2vNTM's table 1: seed keywords alone, beside CorEx"""
    path = results.folder / "seeded.md"
    if not path.exists() and results.wanted("seeded"):
        command = [sys.executable, "-m", "benchmarks.seeded"]
        save(path, subprocess.check_output(command, cwd=ROOT, text=True))
    return path.read_text(encoding="utf-8").strip() if path.exists() else "Not run."


# Each one's docstring is its heading.
TABLES: dict[str, Callable[[Results], str]] = {
    table.__name__.replace("_", "-"): table
    for table in (
        accuracy,
        topics,
        few_labels,
        multi_label,
        zero_shot,
        coherence,
        backbones,
        ctm,
        authors,
        classification,
        half_labelled,
        seeded,
    )
}


def _one_topic_each(backbone: str, corpus: str, *, aligned: bool = True) -> Cell:
    """As many topics as labels, and no authors. With labels, that is what the defaults give."""
    authors = corpus != "arxiv"  # The others have none to remove, and share their cells.
    if aligned:
        return Cell(backbone, corpus, authors=authors)
    return Cell(backbone, corpus, "none", authors, LABEL_COUNTS[corpus])


def _compare(
    results: Results, cells: dict[str, Cell], measures: dict[str, str], seeds: int | None = None
) -> str:
    rows = [
        ([name], [results.figure(cell, key, 3, seeds) for key in measures], [])
        for name, cell in cells.items()
    ]
    return _table(["", *measures.values()], rows)


def _table(headers: Sequence[str], rows: Iterable[_Row]) -> str:
    """A row is its names, our figures and the paper's. One with none of ours is left out."""
    lines = [
        [*names, *figures, *([" / ".join(f"{x:.3f}" for x in theirs)] if theirs else [])]
        for names, figures, theirs in rows
        if set(figures) != {NOT_RUN}
    ]
    return markdown(headers, lines) if lines else "Not run."
