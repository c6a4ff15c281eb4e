"""From documents and planned topics to a checked draft. Training and fine-tuning share this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import Features
from topicserve_core.arrays import Floats, Ints
from topicserve_core.engine import Engine
from topicserve_core.manifest import ModelInfo, Topic
from topicserve_core.parallel import Mapper, on_all_cores
from topicserve_core.store.copies import Folder
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft
from topicserve_trainer.analysed import AnalysedCorpus, analyse
from topicserve_trainer.assess import assess, index_authors
from topicserve_trainer.checkpoint import Checkpoint, save_checkpoint
from topicserve_trainer.dataset import Dataset, build_dataset
from topicserve_trainer.export import check_export, export_encoder
from topicserve_trainer.fantom.backbones import BACKBONES
from topicserve_trainer.fantom.ctm import add_sentences
from topicserve_trainer.guidance import Hints, guide
from topicserve_trainer.loop import fit
from topicserve_trainer.model import TopicModel
from topicserve_trainer.progress import Progress, between
from topicserve_trainer.resume import Resume
from topicserve_trainer.s2vntm.model import S2vntm
from topicserve_trainer.sentences.cache import SentenceCache
from topicserve_trainer.settings import Kind, TrainSettings

_MODELS: dict[Kind, type[TopicModel]] = {"s2vntm": S2vntm}
_LIBRARIES = ("topicserve", "torch", "onnx", "spacy", "numpy")


@dataclass(frozen=True)
class Build:
    # Its new topics have neither ids nor names yet.
    draft: Draft
    warnings: list[str]
    # The rows of the corpus's first window, and the exported encoder's output for them.
    rows: Ints
    window_logits: Floats

    @cached_property
    def logits(self) -> Floats:
        """[documents, topics]. Zeros outside the window, which has all held out or corrected."""
        logits = np.zeros((self.draft.info.document_count, len(self.draft.info.topics)), np.float32)
        logits[self.rows] = self.window_logits
        return logits


def build_draft(
    documents: Sequence[StoredDocument],
    topics: Sequence[Topic],
    settings: TrainSettings,
    folder: Path,
    *,
    device: torch.device,
    progress: Progress,
    parent: Checkpoint | None = None,
    hints: Hints = Hints(),  # noqa: B008
    sentences: SentenceCache | None = None,
    mapper: Mapper = on_all_cores,
    resume: Resume | None = None,
) -> Build:
    """Train, from `parent` if there is one, and write the draft's files under `folder`.

    `mapper` runs the analysis. With `resume`, what an earlier run left in `folder` is not redone.
    """
    model_class = _MODELS.get(settings.kind) or BACKBONES[settings.backbone]
    term_settings = model_class.term_settings(settings)
    bundle, checkpoint = folder / "bundle", folder / "checkpoint"
    if resume and resume.is_analysed:
        progress("Resuming from the checkpoint", 0.2)
        corpus = AnalysedCorpus.read(checkpoint, Analyzer.load(bundle))
    else:
        progress("Analysing the text", 0.0)
        bundle.mkdir(exist_ok=True)
        checkpoint.mkdir(exist_ok=True)
        corpus = analyse(
            documents,
            topics,
            parent.corpus.analyzer.tokenizer if parent else _tokenizer(documents, settings),
            term_settings,
            checkpoint,
            earlier=parent.corpus if parent else None,
            mapper=mapper,
            progress=between(progress, 0.0, 0.2),
        )
        corpus.analyzer.save(bundle)
        if resume:
            resume.mark_analysed()
    seed = settings.random_seed
    needed = hints.staying[0].tolist() if hints.staying else ()
    dataset = build_dataset(
        documents, topics, corpus, term_settings, needed=needed, random_seed=seed
    )
    if sentences:
        embedding = between(progress, 0.2, 0.25)
        if resume:
            embedding = sentences.resuming(resume, embedding)
        dataset = add_sentences(dataset, sentences, settings.preset, embedding)

    def window(number: int) -> Dataset:
        return guide(dataset.window(number), Hints(), by_keywords=by_keywords, random_seed=seed)[0]

    progress("Preparing the model", 0.25)
    torch.manual_seed(seed)
    by_keywords = settings.kind == "fantom"
    dataset, guidance, warnings = guide(
        dataset, hints.within(dataset.rows), by_keywords=by_keywords, random_seed=seed
    )
    model = model_class(dataset, settings)
    model.warnings += warnings
    warm = parent is not None and not hints.afresh
    if parent and warm:
        parent.load_into(model, dataset)
        guidance.forget_lifted(model.encoder)
    model.start(dataset, warm=warm)
    if warm and guidance.members.any():
        model.restart_topics(dataset, guidance.members)
    history = fit(
        model,
        dataset,
        guidance,
        warm=warm,
        device=device,
        progress=between(progress, 0.3, 0.85),
        # A fine-tune's few steps need only one sample of the corpus.
        windows=None if warm else window,
        resume=resume,
    )

    progress("Exporting and checking", 0.85)
    export_encoder(model.encoder, dataset, bundle)
    if dataset.sentences:
        dataset.sentences.save(bundle)
    model.write_extras(dataset, bundle)
    info = ModelInfo(
        kind=settings.kind,
        input_kind="word_pieces" if sentences else "terms",
        language=dataset.analyzer.tokenizer.rules.language,
        topics=dataset.topics,
        thresholds=(0.5,) * dataset.labels.shape[1] if dataset.multi_label else (),
        document_count=len(documents),
        term_count=len(dataset.vocabulary),
        settings=settings.model_dump(),
        libraries={name: version(name) for name in _LIBRARIES},
        history=tuple(history),
    )
    engine = Engine(info, Folder(bundle), sentence_encoder=sentences)
    check_export(engine, model.encoder, dataset)

    progress("Scoring", 0.9)
    logits = engine.encoder.topic_logits(Features.of(dataset.features))
    with torch.no_grad():
        info = assess(info, dataset, logits, model.word_log_probs().numpy())
    author_count = index_authors(info, dataset, logits, engine.encoder, bundle)
    info = info.model_copy(update={"author_count": author_count})
    if not settings.keep_documents:
        return Build(Draft(info, bundle), model.warnings, dataset.rows, logits)
    save_checkpoint(model, dataset, checkpoint)
    if sentences:
        sentences.save([document.text for document in documents], checkpoint)
    return Build(Draft(info, bundle, checkpoint, documents), model.warnings, dataset.rows, logits)


def _tokenizer(documents: Sequence[StoredDocument], settings: TrainSettings) -> Tokenizer:
    tokenizer = Tokenizer(TokenizerRules.of_language(settings.language))
    tokenizer.rules.check_segments([d.text for d in documents[:: len(documents) // 500 + 1]])
    return tokenizer
