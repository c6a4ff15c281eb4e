"""The stages that build a version from a plan, for a training and a fine-tune alike."""

from dataclasses import dataclass, replace
from importlib.metadata import version

import torch

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import Features
from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.io.arrays import Floats
from topicserve_core.io.spool import Spool
from topicserve_core.manifest import ModelInfo
from topicserve_core.store.copies import Folder
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft
from topicserve_trainer.data.analysis import Analysis, analyse
from topicserve_trainer.data.dataset import Dataset, build_dataset
from topicserve_trainer.data.keywords import check_keywords
from topicserve_trainer.evaluation.scores import calibrate_and_score, perplexity
from topicserve_trainer.evaluation.validation import Validation
from topicserve_trainer.export.author_index import index_authors
from topicserve_trainer.export.encoder import check_export, export_encoder
from topicserve_trainer.fantom.ctm import add_sentences
from topicserve_trainer.progress import between
from topicserve_trainer.topics.top_words import describe_topics
from topicserve_trainer.training.cross_validation import (
    CrossValidated,
    cross_validate,
    held_out_answers,
)
from topicserve_trainer.training.plan import TrainingPlan, Workspace
from topicserve_trainer.training.strategies import model_class
from topicserve_trainer.training.warm_start import save_checkpoint

_LIBRARIES = ("topicserve", "torch", "onnx", "spacy", "numpy")


@dataclass(frozen=True)
class Build:
    # Its new topics have neither ids nor names yet.
    draft: Draft
    warnings: list[str]
    validation: Validation
    # The corpus's first shard, and the exported encoder's output for it.
    dataset: Dataset
    logits: Floats


def build_version(plan: TrainingPlan, workspace: Workspace) -> Build:
    dataset = _encode(plan, workspace)
    warnings = check_keywords(plan.topics, dataset.keyword_terms, dataset.analyzer, dataset.public)

    workspace.progress("Preparing the model", 0.25)
    trained = cross_validate(plan, dataset, workspace)
    warnings += trained.model.warnings
    if plan.test_labels and trained.is_biased:
        plan, trained = _unscored(plan, trained)
        warnings.append(
            "The labelled documents do not look like a random sample of the corpus, so they "
            "neither score nor calibrate the model. For that, label 300 chosen at random."
        )

    workspace.progress("Exporting and checking", 0.85)
    engine = _export(trained, dataset, plan, workspace)

    workspace.progress("Scoring", 0.9)
    logits = engine.encoder.topic_logits(Features.of(dataset.features))
    is_held_out = dataset.corpus.is_held_out[dataset.rows]
    validation = trained.validation + held_out_answers(dataset, logits, is_held_out)
    info = _describe(calibrate_and_score(engine.info, validation), trained, dataset, logits)
    author_count = index_authors(info, dataset, logits, engine.encoder, workspace.bundle)

    draft = Draft(info.model_copy(update={"author_count": author_count}), workspace.bundle)
    if plan.settings.keep_documents:
        save_checkpoint(trained.model, dataset, workspace.checkpoint)
        validation.write(workspace.checkpoint)
        if workspace.sentences:
            workspace.sentences.save([d.text for d in plan.documents], workspace.checkpoint)
        draft = replace(draft, checkpoint=workspace.checkpoint, documents=plan.documents)
    return Build(draft, warnings, validation, dataset, logits)


def _encode(plan: TrainingPlan, workspace: Workspace) -> Dataset:
    """From text to the matrices of the corpus's first shard."""
    settings, resume = plan.settings, workspace.resume
    term_settings = model_class(settings).term_settings(settings)
    if resume and resume.is_analysed:
        workspace.progress("Resuming an interrupted training", 0.2)
        analysis = Analysis.read(workspace.checkpoint, Analyzer.load(workspace.bundle))
    else:
        workspace.progress("Analysing the text", 0.0)
        workspace.bundle.mkdir(exist_ok=True)
        workspace.checkpoint.mkdir(exist_ok=True)
        earlier = plan.parent.analysis if plan.parent else None
        analysis = analyse(
            plan.documents,
            plan.topics,
            earlier.analyzer.tokenizer if earlier else _tokenizer(plan),
            term_settings,
            workspace.checkpoint,
            earlier=earlier,
            private=not settings.keep_documents,
            mapper=workspace.mapper,
            progress=between(workspace.progress, 0.0, 0.2),
        )
        analysis.analyzer.save(workspace.bundle)
        if resume:
            resume.mark_analysed()
    dataset = build_dataset(
        plan.documents,
        plan.topics,
        analysis,
        term_settings,
        needed=plan.targets.distilled,
        random_seed=settings.random_seed,
    )
    if not (sentences := workspace.sentences):
        return dataset
    progress = between(workspace.progress, 0.2, 0.25)
    if resume:
        progress = resume.keeping_vectors(sentences, progress)
    return add_sentences(dataset, sentences, settings.preset, progress)


def _tokenizer(plan: TrainingPlan) -> Tokenizer:
    rules, documents = TokenizerRules.of_language(plan.settings.language), plan.documents
    rules.check_segments([d.text for d in documents[:: len(documents) // 500 + 1]])
    return Tokenizer(rules)


def _unscored(plan: TrainingPlan, trained: CrossValidated) -> tuple[TrainingPlan, CrossValidated]:
    """Drop all folds and their scores."""
    documents = Spool((replace(d, fold=None) for d in plan.documents), StoredDocument.size)
    validation = trained.validation[~trained.validation.is_scored]
    return replace(plan, documents=documents), replace(trained, validation=validation)


def _export(
    trained: CrossValidated, dataset: Dataset, plan: TrainingPlan, workspace: Workspace
) -> Engine:
    """Write the bundle, and load it as a server would."""
    export_encoder(trained.model.encoder, dataset, workspace.bundle)
    if dataset.sentences:
        dataset.sentences.save(workspace.bundle)
    trained.model.write_extras(dataset, workspace.bundle)
    info = ModelInfo(
        kind=plan.settings.kind,
        input_kind="word_pieces" if dataset.sentences else "terms",
        language=dataset.analyzer.tokenizer.rules.language,
        topics=dataset.topics,
        thresholds=(0.5,) * dataset.labels.shape[1] if dataset.multi_label else (),
        document_count=len(plan.documents),
        term_count=len(dataset.vocabulary),
        settings=plan.settings.model_dump(),
        libraries={name: version(name) for name in _LIBRARIES},
        history=tuple(trained.history),
    )
    engine = Engine(info, Folder(workspace.bundle), sentence_encoder=workspace.sentences)
    check_export(engine, trained.model.encoder, dataset)
    return engine


@torch.no_grad()
def _describe(
    info: ModelInfo, trained: CrossValidated, dataset: Dataset, logits: Floats
) -> ModelInfo:
    """Add the topics' words and sizes, and the perplexity."""
    scorer, word_log_probs = TopicScorer.of(info), trained.model.word_log_probs().numpy()
    topics = describe_topics(dataset, word_log_probs, scorer(logits[dataset.training])[0])
    part, unseen, words = trained.first_fold or (dataset, logits[dataset.held_out], word_log_probs)
    scores = info.scores | perplexity(part, scorer(unseen)[0], words)
    return info.model_copy(update={"topics": tuple(topics), "scores": scores})
