"""Gathers what a report says. Needs no torch."""

from dataclasses import dataclass

from topicserve_core.engine import Engine
from topicserve_core.errors import NotReady
from topicserve_core.inference.runtime import DeviceChoice
from topicserve_core.intervals import MIN_SCORED
from topicserve_core.manifest import Manifest
from topicserve_core.store.store import Store
from topicserve_trainer.evaluation.predictions import Predictions
from topicserve_trainer.evaluation.validation import Validation
from topicserve_trainer.fantom.space import SharedSpace
from topicserve_trainer.progress import Progress, between, silent
from topicserve_trainer.report.authors import AuthorMatrix, author_matrix
from topicserve_trainer.report.changes import Changes, changes_from_parent
from topicserve_trainer.report.keywords import KeywordStats, keyword_stats
from topicserve_trainer.report.labels import LabelCheck, check_labels
from topicserve_trainer.report.sample import Sample, choose_documents
from topicserve_trainer.report.topic_map import TopicMap, topic_map
from topicserve_trainer.report.topics import TopicCard, topic_cards


@dataclass(frozen=True)
class Report:
    """A section that does not apply is None or empty."""

    manifest: Manifest
    # "live", "candidate" or nothing.
    alias: str
    # How many of the stored documents were scored; 0 if the store has none.
    scored_documents: int
    cards: list[TopicCard]
    map: TopicMap
    labels: LabelCheck | None
    authors: AuthorMatrix | None
    keywords: dict[int, list[KeywordStats]]
    changes: Changes | None
    warnings: list[str]

    @property
    def has_text(self) -> bool:
        return any(document.excerpt for card in self.cards for document in card.documents)


def gather(
    store: Store,
    model: str,
    *,
    include_text: bool = False,
    device: DeviceChoice = "cpu",
    progress: Progress = silent,
) -> Report:
    """`model` is news, news@3 or news@candidate. Only `include_text` lets excerpts in."""
    progress("Loading the model", 0.0)
    manifest = store.manifest(model)
    engine = Engine.open(store, manifest.reference, device)
    cause = f"{manifest.reference} keeps no documents."
    try:
        scored, held_out = choose_documents(store, manifest, slow=engine.is_slow)
    except NotReady as error:  # A copy of the store that is only for serving has none.
        scored, held_out, cause = [], [], str(error)
    warnings = []
    if not scored:
        warnings.append(f"{cause} The report leaves out what needs their text or labels.")

    sample = Sample.score(engine, scored, between(progress, 0.1, 0.6)) if scored else None
    validation = Validation.stored(store, manifest, held_out, engine)
    labelled = validation[validation.is_scored]
    predictions = Predictions.of(manifest, labelled.logits, labelled.readable)
    is_scored = bool(manifest.labels) and len(labelled) >= MIN_SCORED

    progress("Describing the topics", 0.65)
    known = sample or (Sample.of_author_index(engine) if manifest.author_count else None)
    cards = topic_cards(engine, known, include_text=include_text)
    changes = changes_from_parent(store, manifest, validation, engine.device)

    progress("Drawing the map", 0.8)
    aliases = store.aliases(manifest.model)
    return Report(
        manifest=manifest,
        alias={aliases.candidate: "candidate", aliases.live: "live"}.get(manifest.version, ""),
        scored_documents=len(scored),
        cards=cards,
        map=topic_map(engine, cards, _shared_space(store, manifest)),
        labels=check_labels(predictions, labelled.documents) if is_scored else None,
        authors=author_matrix(engine, cards),
        keywords=keyword_stats(engine, sample),
        changes=changes,
        warnings=warnings,
    )


def _shared_space(store: Store, manifest: Manifest) -> SharedSpace | None:
    if manifest.settings["backbone"] not in ("etm", "ecrtm"):
        return None  # The others have no embeddings, so the bundle need not be fetched again.
    bundle = store.bundle(manifest)
    return SharedSpace.read(bundle.path)
