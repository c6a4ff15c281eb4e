"""Scores a stored model on a corpus, through the engine that serves it. Needs no torch."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from topicserve_core.corpus import Document
from topicserve_core.corpus.document import text_digest
from topicserve_core.engine import Engine
from topicserve_core.errors import NotReady, did_you_mean, near_matches, quoted
from topicserve_core.manifest import Manifest
from topicserve_core.store.store import Store
from topicserve_trainer.evaluation.author_ranking import measure_author_ranking
from topicserve_trainer.evaluation.coherence import TOP_WORDS, ReferenceCorpus
from topicserve_trainer.evaluation.predictions import classification_metrics, predict
from topicserve_trainer.progress import Progress, silent

_LISTED = 10
# Any two real files share a few texts, which is not worth a warning.
_TOLERATED_OVERLAP = 0.02


def evaluate_version(
    store: Store,
    manifest: Manifest,
    engine: Engine,
    documents: Sequence[Document],
    reference: ReferenceCorpus | None,
    min_confidence: float = 0.0,
    progress: Progress = silent,
) -> dict[str, Any]:
    """The figures of docs/evaluation.md, ready for JSON. The model sees only the texts.

    With no `reference`, coherence is counted in the texts too.
    """
    texts = [document.text for document in documents]
    progress("Scoring the documents", 0.3)
    quality = classification_metrics(predict(engine, texts, min_confidence), documents)
    progress("Scoring the topics", 0.6)
    words = [[word for word, _ in topic.words] for topic in engine.info.topics]
    coherence = (reference or ReferenceCorpus(texts)).measure(words)

    known = engine.info.labels
    sizes = Counter(label for document in documents for label in document.labels)
    unknown = {label: size for label, size in sizes.most_common() if known and label not in known}
    try:
        trained = {text_digest(d.text) for d in store.stream_documents(manifest) if not d.held_out}
    except NotReady:  # A copy of the store that is only for serving has no documents.
        trained = set()
    seen = sum(text_digest(text) in trained for text in texts) if trained else None

    warnings = []
    if not sizes:
        warnings.append("The corpus has no labels, so there is no accuracy, purity or NMI.")
    if unknown:
        warnings.append(
            f"The model lacks these labels, which count as wrong: {_listed(list(unknown))}."
            + did_you_mean(near_matches(next(iter(unknown)), set(known) - set(sizes), limit=1))
        )
    if seen and seen > _TOLERATED_OVERLAP * len(texts):
        warnings.append(
            f"The model was trained on {seen:,} of these {len(texts):,} documents, so the "
            "figures flatter it. Evaluate on documents that it has not seen."
        )
    if sizes and known and not engine.info.calibrated:
        warnings.append("Confidence is not calibrated: that takes more labelled documents.")
    if coherence.missing_words:
        warnings.append(
            "The reference corpus lacks these topic words, so C_V and NPMI leave them out: "
            f"{_listed(coherence.missing_words)}."
        )

    ranking = None
    if engine.info.author_count and any(document.authors for document in documents):
        progress("Ranking authors", 0.7)
        if not (ranking := measure_author_ranking(engine, documents)):
            warnings.append("The model knows none of the corpus's authors, so none were ranked.")

    by_topic = zip(
        manifest.topics, coherence.c_v_by_topic, coherence.npmi_by_topic, words, strict=True
    )
    return {
        "model": manifest.reference,
        "documents": len(texts),
        "labelled_documents": sum(bool(document.labels) for document in documents),
        "seen_in_training": seen,
        **quality.model_dump(),
        **coherence.model_dump(exclude={"c_v_by_topic", "npmi_by_topic"}),
        "unknown_labels": unknown,
        "author_ranking": ranking and ranking.model_dump(),
        "warnings": warnings,
        "topics": [
            {"id": topic.id, "name": topic.name, "c_v": c_v, "npmi": npmi, "words": own[:TOP_WORDS]}
            for topic, c_v, npmi, own in sorted(by_topic, key=lambda row: row[0].id)
        ],
    }


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, names[:_LISTED])) + more
