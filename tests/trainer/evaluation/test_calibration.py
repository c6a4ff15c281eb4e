import numpy as np
import pytest
from scipy.special import logit, softmax

from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.manifest import ModelInfo, Topic
from topicserve_core.store.store import Store
from topicserve_trainer.evaluation.calibration import calibrate
from topicserve_trainer.evaluation.metrics import label_scores


def model(labels):
    topics = tuple(Topic(label=str(label)) for label in range(labels))
    return ModelInfo.model_construct(topics=topics)


@pytest.mark.parametrize("labels", [2, 20])
@pytest.mark.parametrize("scales", [(3, 3), (0.2, 0.2), (1, 8)], ids=["sure", "shy", "uneven"])
def test_confidence_matches_accuracy_whatever_the_logits_scale(labels, scales):
    random = np.random.default_rng(0)
    true_logits = 3 * random.standard_normal((12_000, labels))
    drawn = (true_logits + random.gumbel(size=true_logits.shape)).argmax(axis=1)
    truth = np.eye(labels, dtype=bool)[drawn]
    logits = true_logits * random.uniform(*scales, (len(truth), 1))

    info = calibrate(model(labels), logits[:2_000], truth[:2_000])
    scores = TopicScorer.of(info)(logits[2_000:])[1]
    assert info.calibrated
    assert label_scores(scores, truth[2_000:])["calibration_error"] < 0.03
    assert (scores.argsort() == logits[2_000:].argsort()).all()


def test_too_few_documents_leave_the_scores_as_they_are():
    logits = np.random.default_rng(0).standard_normal((10, 3))
    info = calibrate(model(3), logits, np.eye(3, dtype=bool)[logits.argmax(axis=1)])
    assert not info.calibrated
    assert TopicScorer.of(info)(logits)[1] == pytest.approx(softmax(logits, axis=1))


def test_a_hard_labels_threshold_serves_micro_f1():
    """By its own F1, a label whose probability is never high would be given far too often."""
    random = np.random.default_rng(0)
    chances = np.column_stack([np.full(20_000, 0.99), random.uniform(0.02, 0.4, 20_000)])
    truth = random.random(chances.shape) < chances
    several = model(2).model_copy(update={"thresholds": (0.5, 0.5)})
    scorer = TopicScorer.of(calibrate(several, logit(chances), truth))
    assert scorer.selected(scorer(logit(chances))[1])[:, 1].mean() < 0.02


def test_documents_that_are_all_right_are_no_proof_of_certainty(trained_store):
    engine = Engine.open(Store(trained_store), "news")
    assert engine.info.scores["accuracy"] == 1
    assert 0.3 < engine.infer(["hockey"])[0].confidence < 0.999
