"""Trains a model without each fold, to score that fold, and then the model that is served."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax

from topicserve_core.analysis.vocabulary import Features
from topicserve_core.inference.runtime import OnnxEncoder
from topicserve_core.io.arrays import Floats, Mask
from topicserve_core.store.segments import PrequentialScore
from topicserve_trainer.data.corpus import NO_FOLD
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.evaluation.selection_bias import is_plainly_biased, percentile_ranks
from topicserve_trainer.evaluation.validation import Validation
from topicserve_trainer.export.encoder import export_encoder
from topicserve_trainer.nn.model import TopicModel
from topicserve_trainer.progress import between
from topicserve_trainer.training.plan import TrainingPlan, Workspace
from topicserve_trainer.training.strategies import History, Trainer
from topicserve_trainer.training.warm_start import save_checkpoint


@dataclass(frozen=True)
class CrossValidated:
    model: TopicModel
    history: History
    # The folds' documents.
    validation: Validation
    # Whether they are plainly unlike the unlabelled documents.
    is_biased: bool
    # For perplexity: a fold's dataset, its held-out logits, and its topics' word probabilities.
    first_fold: tuple[Dataset, Floats, Floats] | None


def cross_validate(plan: TrainingPlan, dataset: Dataset, workspace: Workspace) -> CrossValidated:
    trainer, progress = (
        Trainer(plan, workspace, dataset.rows),
        between(workspace.progress, 0.3, 0.85),
    )
    of_row, is_held_out = (
        dataset.corpus.folds[dataset.rows],
        dataset.corpus.is_held_out[dataset.rows],
    )
    # A fold that has every readable document leaves nothing to train on.
    folds = [
        f
        for f in np.unique(of_row).tolist()
        if f != NO_FOLD and (of_row[dataset.training] != f).any()
    ]
    logits = np.zeros((len(dataset.rows), len(dataset.topics)), np.float32)
    validation = held_out_answers(dataset, logits, np.zeros(len(logits), bool))
    runs = len(folds) + (0.3 if folds and not trainer.is_warm(None) else 1)
    sample: list[PrequentialScore] = []
    first_fold = None
    for done, fold in enumerate(folds):
        part = dataset.without_fold(fold)
        model, history = trainer.train(part, between(progress, done / runs, (done + 1) / runs))
        if plan.settings.keep_documents:
            save_checkpoint(model, part, workspace.checkpoint)
        export_encoder(model.encoder, part, workspace.folder)
        features = Features.of(part.features[part.held_out])
        logits[part.held_out] = OnnxEncoder(workspace.folder, "cpu").topic_logits(features)
        own, unlabelled = (
            held_out_answers(part, logits, rows) for rows in (of_row == fold, is_held_out)
        )
        validation += own
        ranks = percentile_ranks(
            *(softmax(a.logits, axis=1) * a.readable[:, None] for a in (own, unlabelled))
        )
        sample += [
            PrequentialScore(confidence, topic, None) for confidence, topic in ranks.tolist()
        ]
        with torch.no_grad():
            first_fold = first_fold or (part, logits[part.held_out], model.word_log_probs().numpy())

    rest = between(progress, len(folds) / runs, 1)
    if folds and not trainer.is_warm(None):
        trainer.train_on_fold(model, dataset, folds[-1], history[-1]["step"], rest)
    else:
        model, history = trainer.train(dataset, rest)
    is_biased = bool(sample and is_held_out.any()) and is_plainly_biased(sample, is_held_out.sum())
    return CrossValidated(model, history, validation, is_biased, first_fold)


def held_out_answers(dataset: Dataset, logits: Floats, chosen: Mask) -> Validation:
    """Of the `chosen` rows, given the logits of all. A text with no trained word is unreadable."""
    rows, vocabulary = np.flatnonzero(chosen), dataset.vocabulary
    is_training = np.isin(np.arange(len(chosen)), dataset.training)
    trained = np.zeros(dataset.features.shape[1], bool)
    trained[dataset.features.indices[is_training.repeat(np.diff(dataset.features.indptr))]] = True
    words = np.flatnonzero(trained[: len(vocabulary.words)] & vocabulary.is_wordlike)
    readable = dataset.features[rows][:, words].sum(axis=1) > 0
    return Validation.of([dataset.documents[row] for row in rows.tolist()], logits[rows], readable)
