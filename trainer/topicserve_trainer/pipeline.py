"""From documents and planned topics to a checked draft. Training and fine-tuning share this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import torch

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import Features
from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.io.arrays import Floats
from topicserve_core.io.spool import Spool
from topicserve_core.manifest import ModelInfo, Topic
from topicserve_core.store.copies import Folder
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft
from topicserve_core.system.parallel import Mapper, on_all_cores
from topicserve_trainer.config.settings import Kind, TrainSettings
from topicserve_trainer.data.analysis import AnalysedCorpus, analyse
from topicserve_trainer.data.dataset import Dataset, build_dataset
from topicserve_trainer.data.keywords import check_keywords
from topicserve_trainer.evaluation.scores import calibrate_and_score, perplexity
from topicserve_trainer.evaluation.validation import Validation
from topicserve_trainer.export.author_index import index_authors
from topicserve_trainer.export.encoder import check_export, export_encoder
from topicserve_trainer.fantom.backbones import BACKBONES
from topicserve_trainer.fantom.ctm import add_sentences
from topicserve_trainer.nn.model import TopicModel
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.progress import Progress, between
from topicserve_trainer.s2vntm.model import S2vntm
from topicserve_trainer.topics.top_words import describe_topics
from topicserve_trainer.training.cross_validation import cross_validate, held_out_answers
from topicserve_trainer.training.guidance import FineTuneTargets
from topicserve_trainer.training.learner import Learner
from topicserve_trainer.training.resume import Resume
from topicserve_trainer.training.warm_start import Checkpoint, save_checkpoint

_MODELS: dict[Kind, type[TopicModel]] = {"s2vntm": S2vntm}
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


def build_draft(
    documents: Sequence[StoredDocument],
    topics: Sequence[Topic],
    settings: TrainSettings,
    folder: Path,
    *,
    device: torch.device,
    progress: Progress,
    parent: Checkpoint | None = None,
    targets: FineTuneTargets = FineTuneTargets(),  # noqa: B008
    sentences: SentenceCache | None = None,
    mapper: Mapper = on_all_cores,
    resume: Resume | None = None,
    test_labels: bool = False,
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
            private=not settings.keep_documents,
            mapper=mapper,
            progress=between(progress, 0.0, 0.2),
        )
        corpus.analyzer.save(bundle)
        if resume:
            resume.mark_analysed()
    dataset = build_dataset(
        documents,
        topics,
        corpus,
        term_settings,
        needed=targets.distilled,
        random_seed=settings.random_seed,
    )
    if sentences:
        embedding = between(progress, 0.2, 0.25)
        if resume:
            embedding = resume.keeping_vectors(sentences, embedding)
        dataset = add_sentences(dataset, sentences, settings.preset, embedding)

    progress("Preparing the model", 0.25)
    unknown = check_keywords(topics, dataset.keyword_terms, dataset.analyzer, dataset.public)
    # Only the first training reads a file of word vectors, which a worker may not have.
    own = settings.model_copy(update={"embeddings": None}) if parent else settings
    learner = Learner(model_class, own, parent, targets.within(dataset.rows), device, resume)
    learnt = cross_validate(learner, dataset, folder, between(progress, 0.3, 0.85))
    model, validation, warnings = learnt.model, learnt.validation, unknown + learnt.model.warnings
    if learnt.is_biased and test_labels:
        documents = Spool(map(_out_of_folds, documents), StoredDocument.size)
        validation = validation[~validation.is_scored]
        warnings.append(
            "The labelled documents do not look like a random sample of the corpus, so they "
            "neither score nor calibrate the model. For that, label 300 chosen at random."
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
        history=tuple(learnt.history),
    )
    engine = Engine(info, Folder(bundle), sentence_encoder=sentences)
    check_export(engine, model.encoder, dataset)

    progress("Scoring", 0.9)
    logits = engine.encoder.topic_logits(Features.of(dataset.features))
    validation += held_out_answers(dataset, logits, dataset.whole.is_held_out[dataset.rows])
    info = calibrate_and_score(info, validation)
    with torch.no_grad():
        word_log_probs = model.word_log_probs().numpy()
    scorer = TopicScorer.of(info)
    unseen = learnt.first_fold or (dataset, logits[dataset.held_out], word_log_probs)
    update = {
        "scores": info.scores | perplexity(unseen[0], scorer(unseen[1])[0], unseen[2]),
        "topics": tuple(
            describe_topics(dataset, word_log_probs, scorer(logits[dataset.training])[0])
        ),
        "author_count": index_authors(info, dataset, logits, engine.encoder, bundle),
    }
    draft = Draft(info.model_copy(update=update), bundle)
    if settings.keep_documents:
        save_checkpoint(model, dataset, checkpoint)
        validation.write(checkpoint)
        if sentences:
            sentences.save([document.text for document in documents], checkpoint)
        draft = replace(draft, checkpoint=checkpoint, documents=documents)
    return Build(draft, warnings, validation, dataset, logits)


def _out_of_folds(document: StoredDocument) -> StoredDocument:
    return document if document.fold is None else replace(document, fold=None)


def _tokenizer(documents: Sequence[StoredDocument], settings: TrainSettings) -> Tokenizer:
    tokenizer = Tokenizer(TokenizerRules.of_language(settings.language))
    tokenizer.rules.check_segments([d.text for d in documents[:: len(documents) // 500 + 1]])
    return tokenizer
