import numpy as np
import pytest
from sklearn import metrics as sklearn

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options
from topicserve_core.store.store import Store
from topicserve_trainer.evaluation.predictions import Predictions, classification_metrics, predict

NEVER = 0.0


def documents(labels):
    return [Document("", "", tuple(own)) for own in labels]


def predictions(labels, scores):
    scores = np.array(scores)
    unread = scores.max(axis=1) == NEVER
    selected = np.eye(len(labels), dtype=bool)[scores.argmax(axis=1)] & ~unread[:, None]
    return Predictions(
        list(labels), scores, selected, np.where(unread, -1, scores.argmax(1)), unread
    )


def test_single_label_measures_equal_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.choice(7, 300, p=rng.dirichlet(np.full(7, 4)))
    scores = rng.random((300, 7)) + 0.4 * np.eye(7)[truth]
    scores /= scores.sum(axis=1, keepdims=True)
    best, topics = scores.argmax(axis=1), truth * 2 + rng.integers(0, 4, 300)
    said = predictions("abcdefg", scores)._replace(topics=topics)
    found = classification_metrics(said, documents("abcdefg"[i] for i in truth))
    expected = {
        "accuracy": sklearn.accuracy_score(truth, best),
        "macro_f1": sklearn.f1_score(truth, best, average="macro"),
        "micro_f1": sklearn.f1_score(truth, best, average="micro"),
        "auc": sklearn.roc_auc_score(truth, scores, multi_class="ovr"),
        "top_3_accuracy": sklearn.top_k_accuracy_score(truth, scores, k=3),
        "top_5_accuracy": sklearn.top_k_accuracy_score(truth, scores, k=5),
        "nmi": sklearn.normalized_mutual_info_score(truth, topics),
        "purity": sklearn.cluster.contingency_matrix(truth, topics).max(axis=0).sum() / 300,
    }
    assert found.model_dump(include=set(expected)) == pytest.approx(expected)


def test_multi_label_measures_equal_scikit_learns():
    rng = np.random.default_rng(0)
    truth = (rng.random((200, 4)) < 0.3) | np.eye(4, dtype=bool)[rng.integers(0, 4, 200)]
    scores = (0.7 * rng.random((200, 4)) + 0.3 * truth).round(1)  # With ties.
    said = predictions("abcd", scores)._replace(selected=scores > 0.5)
    found = classification_metrics(said, documents(np.array(list("abcd"))[row] for row in truth))
    assert found.macro_f1 == pytest.approx(sklearn.f1_score(truth, scores > 0.5, average="macro"))
    assert found.micro_f1 == pytest.approx(sklearn.f1_score(truth, scores > 0.5, average="micro"))
    assert found.auc == pytest.approx(sklearn.roc_auc_score(truth, scores))


def test_unknown_labels_and_unreadable_documents_count_as_wrong():
    scores = [[0.9, 0.1], [0.2, 0.8], [NEVER, NEVER], [0.5, 0.5], [NEVER, NEVER]]
    found = classification_metrics(predictions("ab", scores), documents(["a", "z", "a", "", ""]))
    assert found.accuracy == found.top_5_accuracy == pytest.approx(1 / 3)
    assert found.macro_f1 == pytest.approx((2 / 3 + 0 + 0) / 3)
    assert found.calibration_error == pytest.approx((0.1 + 0.8 + 0) / 3)
    assert (found.abstained_share, found.answered_accuracy) == (2 / 5, 1 / 2)


def test_a_corpus_of_one_label_has_no_auc():
    found = classification_metrics(predictions("ab", [[0.9, 0.1], [0.8, 0.2]]), documents("aa"))
    assert (found.accuracy, found.macro_f1, found.auc, found.nmi) == (1, 1, None, 1)


@pytest.mark.parametrize("model", ["news", "plain", "partly labelled"])
@pytest.mark.parametrize("min_confidence", [0, 0.9])
def test_predictions_are_what_a_caller_gets(trained_store, sample, model, min_confidence):
    store = Store(trained_store)
    info = store.manifest("plain" if model == "plain" else "news")
    if model == "partly labelled":
        first, *rest = info.topics
        info = info.model_copy(update={"topics": (first.model_copy(update={"label": None}), *rest)})
    engine = Engine(info, store.bundle(info))
    texts = ["", "zzyzx", *(d.text[: 10 + row] for row, d in enumerate(sample))]
    found = predict(engine, texts, min_confidence)
    results = engine.infer(texts, Options(1, min_confidence))
    assert found.abstained.tolist() == [result.label is None for result in results]
    for result, selected, topic in zip(results, found.selected, found.topics, strict=True):
        assert [t for t, _ in result.topics] == ([] if topic < 0 else [info.topics[topic]])
        assert result.label is None or result.selected == (found.labels[selected.argmax()],)
