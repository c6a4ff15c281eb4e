"""topicserve evaluate"""

from pathlib import Path
from typing import Any

from pydantic_core import to_json

from topicserve_cli.display import err, out, progress_bar, table
from topicserve_cli.options import (
    DEFAULT_READING,
    DEFAULT_STORE,
    Corpus,
    DeviceOption,
    ModelArgument,
    Reading,
    Share,
    StoreOption,
)
from topicserve_core.corpus import read_corpus
from topicserve_core.store.store import Store
from topicserve_core.system.startup import keep_torch_out

_TITLES = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "auc": "AUC",
    "top_3_accuracy": "top-3 accuracy",
    "top_5_accuracy": "top-5 accuracy",
    "calibration_error": "calibration error",
    "abstained_share": "share given no label",
    "answered_accuracy": "accuracy of the rest",
    "purity": "purity",
    "nmi": "NMI",
    "c_v": "C_V",
    "npmi": "NPMI",
    "diversity": "diversity",
    "topic_quality": "topic quality",
    "strict_topic_quality": "strict topic quality",
}


def evaluate(
    model: ModelArgument,
    corpus: Corpus,
    /,
    *,
    store: StoreOption = DEFAULT_STORE,
    reference: Path | None = None,
    min_confidence: Share = 0.0,
    json: bool = False,
    device: DeviceOption = "auto",
    reading: Reading = DEFAULT_READING,
) -> None:
    """Score a model's labels, topics and author ranking.

    Parameters
    ----------
    corpus
        Documents that the model has not seen. Their labels and authors are the right answers.
    reference
        A large corpus to measure coherence in, such as Wikipedia. By default, CORPUS itself.
    min_confidence
        Count a document whose confidence is lower as given no label.
    json
        Print one JSON object in place of the tables.
    """
    # Imported late, so that --help need not wait for spaCy.
    keep_torch_out()
    from topicserve_core.engine import Engine
    from topicserve_trainer.evaluation.coherence import ReferenceCorpus
    from topicserve_trainer.evaluation.evaluate import evaluate_version

    models = Store(store)
    manifest = models.manifest(model)
    engine = Engine.open(models, manifest.reference, device)
    documents = list(read_corpus(corpus, reading, err.print))
    # The reading flags are about CORPUS, and the reference is another kind of file.
    plain = DEFAULT_READING.text_only()
    texts = (document.text for document in read_corpus(reference or [], plain, err.print))
    names = ", ".join(map(str, corpus))
    with progress_bar() as progress:
        progress("Reading", 0.0)
        counts = ReferenceCorpus(texts) if reference else None
        figures = evaluate_version(
            models, manifest, engine, documents, counts, min_confidence, progress
        )
    sources = {"corpus": names, "reference": str(reference or names)}
    report = {"model": manifest.reference, **sources, **figures}
    if json:
        print(to_json(report, indent=2, inf_nan_mode="null").decode())
    else:
        _print_tables(report)
    for warning in report["warnings"]:
        err.print(f"Warning: {warning}")


def _print_tables(report: dict[str, Any]) -> None:
    topics = table("id", "topic", "C_V", "NPMI", "words")
    for topic in report["topics"]:
        words = " ".join(word.replace(" ", "_") for word in topic["words"])
        scores = f"{topic['c_v']:.3f}", f"{topic['npmi']:.3f}"
        topics.add_row(str(topic["id"]), topic["name"], *scores, words)
    figures = table("measure", "value")
    for key, title in _TITLES.items():
        if report[key] is not None:
            figures.add_row(title, f"{report[key]:.4f}")
    notes = f"Coherence is measured in {report['reference']}."
    if report["accuracy"] is not None:
        low, high = report["accuracy_low"], report["accuracy_high"]
        notes = f"Accuracy's 95% interval is {low:.4f} to {high:.4f}. {notes}"
    if ranking := report["author_ranking"]:
        figures.add_row("author ranking, MRR", f"{ranking['mean_reciprocal_rank']:.4f}")
        figures.add_row("author in the top 10", f"{ranking['top_10_rate']:.4f}")
        notes += (
            f" {ranking['queries']:,} documents were each set against the {ranking['authors']:,} "
            f"authors with {ranking['min_documents']} or more."
        )
    heading = (
        f"{report['model']} on {report['corpus']}: {report['documents']:,} documents, "
        f"{report['labelled_documents']:,} with labels"
    )
    out.print(heading, "", topics, "", figures, "", notes, sep="\n")
