"""Trains a model on a corpus and publishes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from topicserve_core.corpus import Document
from topicserve_core.errors import InvalidInput
from topicserve_core.inference.runtime import DeviceChoice
from topicserve_core.manifest import Curation, Manifest, Topic
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Store
from topicserve_core.system.parallel import Mapper, on_all_cores
from topicserve_trainer.config.settings import DEFAULT_SENTENCE_ENCODER, TrainSettings
from topicserve_trainer.finetune.carry_over import carry_documents, carry_topics
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.pipeline import build_version
from topicserve_trainer.progress import Progress, silent
from topicserve_trainer.topics.allocation import plan_topics
from topicserve_trainer.topics.matching import inherit_ids, inherit_start
from topicserve_trainer.topics.top_words import name_topics
from topicserve_trainer.training.device import choose_training_device
from topicserve_trainer.training.plan import TrainingPlan, Workspace
from topicserve_trainer.training.resume import identify_run, resumable


@dataclass(frozen=True)
class Trained:
    manifest: Manifest
    # If not, it is the candidate.
    live: bool
    device: str
    warnings: list[str]


def train(
    corpus: Iterable[Document],
    name: str,
    store: Store,
    settings: TrainSettings = TrainSettings(),  # noqa: B008
    *,
    seeded: Sequence[Topic] = (),
    promote: bool = False,
    device: DeviceChoice = "auto",
    progress: Progress = silent,
    sentences: SentenceCache | None = None,
    mapper: Mapper = on_all_cores,
) -> Trained:
    """Publish the next version of `name`. Only a model's first version goes live by itself.

    `seeded` are the topics of a seeds file, each with its name, label and keywords.
    `sentences` is CTM's encoder, for a caller that trains several models on the same texts.
    `mapper` runs the analysis. Called again after an interruption, it carries on where it was.
    """
    training_device = choose_training_device(device, reads_sentences=settings.reads_sentences)
    live = store.manifest(name) if store.aliases(name).live else None
    progress("Reading the corpus", 0.0)
    earlier = store.stream_documents(live) if live else ()
    plan, warnings = plan_training(corpus, settings, seeded, live, earlier)
    del corpus

    run = identify_run(plan.documents, plan.topics, plan.settings, training_device)
    with resumable(store, name, run) as resume:
        if settings.reads_sentences and not sentences:
            progress("Exporting the sentence encoder", 0.0)
            encoder = settings.sentence_encoder or DEFAULT_SENTENCE_ENCODER
            sentences = SentenceCache.of_pretrained(encoder, resume.folder, training_device)
            if live and live.input_kind == "word_pieces" and (kept := store.checkpoint(live)):
                sentences.recall(kept.path)
        workspace = Workspace(resume.folder, training_device, progress, sentences, mapper, resume)
        build = build_version(plan, workspace)
        progress("Publishing", 0.97)
        topics = name_topics(inherit_ids(build.draft.info.topics, live.topics if live else ()))
        lineage = {"parent_version": live.version, "curation": live.curation} if live else {}
        info = build.draft.info.model_copy(update={"topics": tuple(topics), **lineage})
        manifest = store.publish(name, replace(build.draft, info=info))
    # No version is numbered 0, so a first training replaces none.
    base = live.version if live else 0
    is_live = store.release(manifest, promote=promote, replacing=base)
    warnings = build.warnings + warnings
    if not is_live and (now := store.aliases(name).live) != base:
        warnings.append(
            f"{name}@{now} went live during the training, and {manifest.reference} may lack its "
            "corrections, edits and topic ids. Train again to carry them over."
        )
    return Trained(manifest, is_live, training_device.type, warnings)


def plan_training(
    corpus: Iterable[Document],
    settings: TrainSettings,
    seeded: Sequence[Topic],
    live: Manifest | None,
    earlier: Iterable[StoredDocument],
) -> tuple[TrainingPlan, list[str]]:
    """The plan, and any warnings. `earlier` are the documents of the `live` version."""
    if live and "language" not in settings.model_fields_set:
        settings = settings.model_copy(update={"language": live.language})
    if settings.ignore_labels:
        corpus = (replace(document, labels=()) for document in corpus)
    curation, live_topics = (live.curation, live.topics) if live else (Curation(), ())
    documents, removed, is_partly_labelled = carry_documents(corpus, earlier, curation)
    if not documents:
        raise InvalidInput(
            "Fine-tunes removed every document of this corpus. Add others, or use another name."
            if removed
            else "The corpus has no documents."
        )
    seeded = carry_topics(seeded, live) if live else seeded
    repeated = live is not None and TrainSettings(**live.settings) == settings
    topics = plan_topics(documents, seeded, settings, live_topics, repeated=repeated)
    topics = inherit_start(topics, live_topics)
    warning = f"Left out {removed:,} of the documents: fine-tunes removed or replaced them."
    plan = TrainingPlan(documents, topics, settings, test_labels=is_partly_labelled)
    return plan, [warning] if removed else []
