"""From documents and planned topics to a checked draft. Training and fine-tuning share this."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from topicserve_core.analysis.tokenizer import Tokenizer, TokenizerRules
from topicserve_core.analysis.vocabulary import Features
from topicserve_core.arrays import Floats
from topicserve_core.authors.build import write_author_index
from topicserve_core.engine import Engine
from topicserve_core.manifest import ModelInfo, Topic
from topicserve_core.scoring import TopicScorer
from topicserve_core.store.copies import Folder
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft
from topicserve_trainer.calibration import calibrate
from topicserve_trainer.checkpoint import Checkpoint, save_checkpoint
from topicserve_trainer.dataset import Dataset, build_dataset
from topicserve_trainer.describe import describe_topics
from topicserve_trainer.export import check_export, export_encoder
from topicserve_trainer.fantom.backbones import BACKBONES
from topicserve_trainer.fantom.ctm import add_sentences
from topicserve_trainer.guidance import Hints, guide
from topicserve_trainer.loop import fit
from topicserve_trainer.metrics import f1_scores, label_scores
from topicserve_trainer.model import TopicModel
from topicserve_trainer.progress import Progress, between
from topicserve_trainer.s2vntm.model import S2vntm
from topicserve_trainer.sentences.cache import SentenceCache
from topicserve_trainer.settings import Kind, TrainSettings

_MODELS: dict[Kind, type[TopicModel]] = {"s2vntm": S2vntm}
_LIBRARIES = ("topicserve", "torch", "onnx", "spacy", "numpy")


@dataclass(frozen=True)
class Build:
    # Its new topics have neither ids nor names yet.
    draft: Draft
    # [documents, topics]: the exported encoder's output for every document.
    logits: Floats
    warnings: list[str]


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
) -> Build:
    """Train, from `parent` if there is one, and write the draft's files under `folder`."""
    progress("Analysing the text", 0.0)
    model_class = _MODELS.get(settings.kind) or BACKBONES[settings.backbone]
    if parent:
        tokenizer = parent.corpus.analyzer.tokenizer
    else:
        tokenizer = Tokenizer(TokenizerRules.of_language(settings.language))
        tokenizer.check_segments([document.text for document in documents])
    dataset = build_dataset(
        documents,
        topics,
        tokenizer,
        model_class.term_settings(settings),
        parent.corpus if parent else None,
    )
    if sentences:
        dataset = add_sentences(dataset, sentences, settings.preset, between(progress, 0.05, 0.25))

    progress("Preparing the model", 0.25)
    torch.manual_seed(settings.random_seed)
    dataset, guidance, warnings = guide(
        dataset, hints, by_keywords=settings.kind == "fantom", random_seed=settings.random_seed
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
        model, dataset, guidance, warm=warm, device=device, progress=between(progress, 0.3, 0.85)
    )

    progress("Exporting and checking", 0.85)
    (bundle := folder / "bundle").mkdir()
    dataset.analyzer.save(bundle)
    export_encoder(model.encoder, dataset, bundle)
    if dataset.sentences:
        dataset.sentences.save(bundle)
    model.write_extras(dataset, bundle)
    info = ModelInfo(
        kind=settings.kind,
        input_kind="word_pieces" if sentences else "terms",
        language=settings.language,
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
        info = _assess(info, dataset, logits, model.word_log_probs().numpy(), bundle)
    if not settings.keep_documents:
        return Build(Draft(info, bundle), logits, model.warnings)
    (checkpoint := folder / "checkpoint").mkdir()
    save_checkpoint(model, dataset, checkpoint)
    if sentences:
        sentences.save([document.text for document in documents], checkpoint)
    return Build(Draft(info, bundle, checkpoint, documents), logits, model.warnings)


def _assess(
    info: ModelInfo, dataset: Dataset, logits: Floats, word_log_probs: Floats, bundle: Path
) -> ModelInfo:
    """Calibrate and score the exported model, describe its topics, and index its authors."""
    held_out = dataset.held_out
    labelled = held_out[dataset.labels[held_out].sum(axis=1) > 0]
    truth = dataset.labels[labelled].toarray() > 0
    info = calibrate(info, logits[labelled], truth)
    scorer = TopicScorer.of(info)
    weights, labels = scorer(logits)
    scores = {"held_out_documents": float(len(held_out))}
    if len(labelled):
        scores |= {"held_out_labelled": len(labelled), **label_scores(labels[labelled], truth)}
        if info.multi_label:
            scores["micro_f1"] = f1_scores(scorer.selected(labels[labelled]), truth)[1]
    if (counts := dataset.counts[held_out].tocoo()).nnz:
        probs = np.einsum(
            "nk,kn->n", weights[held_out][counts.row], np.exp(word_log_probs)[:, counts.col]
        )
        scores["perplexity"] = float(
            np.exp(-np.average(np.log(probs + 1e-12), weights=counts.data))
        )

    author_count = write_author_index(
        bundle,
        dataset.documents,
        counts=dataset.corpus.counts,
        word_count=len(dataset.vocabulary.words),
        topics=_within_labels(weights, info, dataset),
        describable=dataset.readable,
        keep_rare_words=bool(info.settings["keep_documents"]),
    )
    topics = describe_topics(dataset, word_log_probs, weights[dataset.training])
    found = {"topics": tuple(topics), "scores": scores, "author_count": author_count}
    return info.model_copy(update=found)


def _within_labels(weights: Floats, info: ModelInfo, dataset: Dataset) -> Floats:
    """Topic weights given each document's own labels, which outrank the model's guess at them."""
    allowed = dataset.label_topics()
    allowed[~allowed.any(axis=1)] = True
    allowed[:, [topic.label is None for topic in info.topics]] = True
    kept: Floats = weights * allowed
    kept /= kept.sum(axis=1, keepdims=True)
    return kept.astype(np.float32)
