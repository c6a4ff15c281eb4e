"""Trains a model on a corpus and publishes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from topicserve_core.corpus import Document
from topicserve_core.errors import InvalidInput
from topicserve_core.manifest import Curation, Manifest, Topic
from topicserve_core.runtime import DeviceChoice
from topicserve_core.store.store import Store
from topicserve_trainer.build import build_draft
from topicserve_trainer.curation import carry_documents, carry_topics
from topicserve_trainer.describe import name_topics
from topicserve_trainer.identity import inherit_ids, inherit_start
from topicserve_trainer.loop import choose_training_device
from topicserve_trainer.plan import plan_topics
from topicserve_trainer.progress import Progress, silent
from topicserve_trainer.scratch import scratch_folder
from topicserve_trainer.sentences.cache import SentenceCache
from topicserve_trainer.settings import DEFAULT_SENTENCE_ENCODER, TrainSettings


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
) -> Trained:
    """Publish the next version of `name`. Only a model's first version goes live by itself.

    `seeded` are the topics of a seeds file, each with its name, label and keywords.
    `sentences` is CTM's encoder, for a caller that trains several models on the same texts.
    """
    training_device = choose_training_device(device)
    live = store.manifest(name) if store.aliases(name).live else None
    live_topics = live.topics if live else ()
    progress("Reading the corpus", 0.0)
    given = [replace(d, labels=()) if settings.ignore_labels else d for d in corpus]
    if not given:
        raise InvalidInput("The corpus has no documents.")
    curation = live.curation if live else Curation()
    documents = carry_documents(given, store.documents(live) if live else [], curation)
    seeded = carry_topics(seeded, live) if live else seeded
    topics = inherit_start(plan_topics(documents, seeded, settings, live_topics), live_topics)

    with scratch_folder() as folder:
        if settings.reads_sentences and not sentences:
            progress("Exporting the sentence encoder", 0.0)
            encoder = settings.sentence_encoder or DEFAULT_SENTENCE_ENCODER
            sentences = SentenceCache.of_pretrained(encoder, folder, training_device)
            if live and live.input_kind == "word_pieces" and (earlier := store.checkpoint(live)):
                sentences.recall(earlier.path)
        build = build_draft(
            documents,
            topics,
            settings,
            folder,
            device=training_device,
            progress=progress,
            sentences=sentences,
        )
        progress("Publishing", 0.97)
        named = name_topics(inherit_ids(build.draft.info.topics, live_topics))
        lineage = {"parent_version": live and live.version, "curation": curation}
        info = build.draft.info.model_copy(update={"topics": tuple(named), **lineage})
        manifest = store.publish(name, replace(build.draft, info=info))
    is_live = store.release(manifest, promote=promote)
    return Trained(manifest, is_live, training_device.type, build.warnings)
