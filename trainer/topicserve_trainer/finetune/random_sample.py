"""Adds fine-tunes' labels to the cross-validation folds, if they look like a random sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topicserve_core.corpus.document import text_digest
from topicserve_core.engine import Engine
from topicserve_core.io.arrays import Floats
from topicserve_core.store.segments import PrequentialScore, StoredDocument
from topicserve_trainer.data.split import ENOUGH_SCORED, assign_folds
from topicserve_trainer.evaluation import selection_bias
from topicserve_trainer.evaluation.metrics import best_labels, is_correct
from topicserve_trainer.evaluation.validation import Validation

_MAX_REFERENCE = 4_000


def extend_sample(
    documents: Sequence[StoredDocument],
    new: Validation,
    unlabelled: Sequence[StoredDocument],
    engine: Engine,
    validation: Validation,
) -> tuple[list[StoredDocument], list[str]]:
    """The documents with their folds updated, and a warning if the sample was found to be biased.

    `new` have just got their first label. They wait until there are enough of them to test.
    Their answers, `unlabelled`, `engine` and `validation` are the base version's.
    """
    scored = len({text_digest(d.text) for d in documents if d.fold is not None})
    if not new or scored >= ENOUGH_SCORED:
        return list(documents), []
    waiting = {text_digest(d.text): d.arrival for d in documents if d.arrival}
    added, reference_size = _prequential_scores(new, unlabelled, engine, validation)
    if len(waiting) < selection_bias.MIN_TESTED <= len(added):
        waiting = {}  # Test a large request alone, or earlier mistakes would hide in it.
    waiting |= added

    sample, folds, warnings = list(waiting.values()), {}, []
    is_biased = selection_bias.is_plainly_biased(sample, reference_size)
    if is_biased or selection_bias.is_large_enough(sample, scored):
        if selection_bias.looks_random(sample, reference_size):
            folds = assign_folds(waiting, scored)
        else:
            warnings.append(
                f"The last {len(waiting):,} labels are learnt, but do not look like a random "
                "sample, so they neither score nor calibrate the model. For that, label 300 "
                "documents chosen at random."
            )
        waiting = {}

    def placed(document: StoredDocument) -> StoredDocument:
        digest = text_digest(document.text)
        return replace(document, fold=folds.get(digest, document.fold), arrival=waiting.get(digest))

    return [placed(d) if d.correction else d for d in documents], warnings


def _prequential_scores(
    new: Validation,
    unlabelled: Sequence[StoredDocument],
    engine: Engine,
    validation: Validation,
) -> tuple[dict[bytes, PrequentialScore], int]:
    """The scores by text digest, and the size of the reference set that most were ranked in."""

    def weights(answers: Validation) -> Floats:
        return np.asarray(engine.scorer(answers.logits)[0] * answers.readable[:, None])

    # Confidence is higher on training texts, so those are ranked among other training texts.
    trained = [document for document in unlabelled if not document.held_out]
    seen = Validation.by_engine(engine, trained[:: len(trained) // _MAX_REFERENCE + 1])
    digests = [text_digest(document.text) for document in new.documents]
    trained_digests = {text_digest(document.text) for document in trained}
    was_seen = np.array([digest in trained_digests for digest in digests])
    own = weights(new)
    ranks = np.where(
        was_seen[:, None],
        selection_bias.percentile_ranks(own, weights(seen)),
        selection_bias.percentile_ranks(own, weights(validation)),
    )
    truth = new.truth(engine.info)
    correct = is_correct(best_labels(engine.scorer(new.logits)[1]), truth)
    outcomes = [bool(c) if t.any() else None for c, t in zip(correct, truth, strict=True)]
    sample = map(PrequentialScore, *ranks.round(4).T.tolist(), outcomes)
    reference = seen if was_seen.mean() > 0.5 else validation
    return dict(zip(digests, sample, strict=True)), len(reference)
