"""The methods that ours is measured against. The code that judges ours judges them too."""

import time
from collections import Counter, defaultdict

import numpy as np
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from sklearn.svm import LinearSVC

from benchmarks.authors.baselines import fit_author_topic_model
from benchmarks.quality import corpora
from benchmarks.quality.cell import Cell, Figures
from topicserve_core.corpus import Document
from topicserve_trainer.evaluation.coherence import TOP_WORDS, ReferenceCorpus, reference_words
from topicserve_trainer.evaluation.predictions import Predictions, classification_metrics

# As in the FANToM paper.
_MIN_PAPERS_BY_AUTHOR = 10


def svm(cell: Cell, train: list[Document], test: list[Document]) -> Figures:
    """A linear SVM for each label against the rest, on TF-IDF.

    To be hard to beat, it takes whichever of its variants does best on the test file.
    """
    rows = [row for row, document in enumerate(train) if document.labels]
    binarizer = MultiLabelBinarizer()
    truth = binarizer.fit_transform(train[row].labels for row in rows)
    labels = list(binarizer.classes_)
    variants = []
    for longest in (1, 2):
        # Pairs of words that occur once are millions, and teach nothing.
        tfidf = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, longest), min_df=longest)
        features = tfidf.fit_transform(document.text for document in train)[rows]
        model = OneVsRestClassifier(LinearSVC(random_state=cell.seed)).fit(features, truth)
        scores = model.decision_function(tfidf.transform(document.text for document in test))
        said = _best_label(labels, expit(scores))
        variants.append(classification_metrics(said, test))
        if cell.labels == "categories":
            variants.append(classification_metrics(said._replace(selected=scores > 0), test))
            variants.append(
                classification_metrics(said._replace(selected=said.selected | (scores > 0)), test)
            )
    best = max(variants, key=lambda quality: quality.micro_f1)
    return best.model_dump(exclude={"calibration_error"})  # Its scores are not probabilities.


def labelled_lda(cell: Cell, train: list[Document], test: list[Document]) -> Figures:
    """tomotopy's Labeled LDA, which is its partially labelled LDA with no latent topics."""
    import tomotopy

    split = CountVectorizer(stop_words="english").build_analyzer()
    model = tomotopy.PLDAModel(latent_topics=0, topics_per_label=1, min_df=5, seed=cell.seed)
    for document in train:
        if words := split(document.text):
            model.add_doc(words, labels=document.labels)
    # With one label to a document, each word has only one topic to go to: it converges at once.
    model.train(20, workers=1)
    unseen = [model.make_doc(split(document.text) or ["?"]) for document in test]
    scores = np.array(model.infer(unseen, workers=1)[0], dtype=float)
    topics = [[word for word, _ in model.get_topic_words(k, 25)] for k in range(model.k)]
    quality = classification_metrics(_best_label(list(model.topic_label_dict), scores), test)
    return quality.model_dump() | corpora.wikipedia().measure(topics).model_dump()


def author_topic_model(cell: Cell, train: list[Document], test: list[Document]) -> Figures:
    """gensim's, on the papers of frequent authors."""
    papers = Counter(name for document in train for name in document.authors)
    frequent = {name for name, count in papers.items() if count >= _MIN_PAPERS_BY_AUTHOR}
    theirs = [document for document in train if frequent.intersection(document.authors)]
    works = defaultdict(list)
    for row, document in enumerate(theirs):
        for name in sorted(frequent.intersection(document.authors)):
            works[name].append(row)
    vectorizer = CountVectorizer(stop_words="english", min_df=30, max_df=0.85)
    counts = vectorizer.fit_transform(document.text for document in theirs)
    words = vectorizer.get_feature_names_out()
    model = fit_author_topic_model(counts, dict(works), cell.seed, num_topics=cell.topics, passes=5)
    topic_words = model.get_topics()
    # It has no topics for a text without authors, so find those that make the text likeliest.
    unseen = vectorizer.transform(document.text for document in test)
    weights = np.ones((len(test), cell.topics))
    for _ in range(20):
        weights *= unseen.multiply(1 / (weights @ topic_words + 1e-12)) @ topic_words.T
        weights = normalize(weights, norm="l1")
    quality = classification_metrics(_best_label([], weights), test)
    topics = words[np.argsort(-topic_words)[:, :25]].tolist()
    return quality.model_dump() | corpora.wikipedia().measure(topics).model_dump()


def coherence(cell: Cell, train: list[Document], test: list[Document]) -> Figures:
    """Our C_V beside gensim's, each timed from the raw texts, on one process.

    The topics are each label's heaviest TF-IDF words, so that no model's tuning moves them.
    """
    from gensim.corpora import Dictionary
    from gensim.models import CoherenceModel

    by_label = defaultdict(list)
    for document in train:
        by_label[document.labels[0]].append(document.text)
    tfidf = TfidfVectorizer(stop_words="english", max_df=0.8, token_pattern=r"\b[a-z]{3,}\b")
    weights = tfidf.fit_transform(map(" ".join, by_label.values())).toarray()
    topics = tfidf.get_feature_names_out()[np.argsort(-weights)[:, :TOP_WORDS]].tolist()
    texts = [document.text for document in corpora.read("wikipedia")]

    times = [time.process_time()]
    reference = ReferenceCorpus(texts)
    times.append(time.process_time())
    ours = reference.measure(topics).c_v_by_topic
    times.append(time.process_time())
    words = list(map(reference_words, texts))
    dictionary = Dictionary(words)
    times.append(time.process_time())
    model = CoherenceModel(topics=topics, texts=words, dictionary=dictionary, processes=1)
    theirs = model.get_coherence_per_topic()
    times.append(time.process_time())
    stages = (
        "reading_seconds",
        "scoring_seconds",
        "gensim_reading_seconds",
        "gensim_scoring_seconds",
    )
    return {
        "c_v": np.mean(ours),
        "gensim_c_v": np.mean(theirs),
        "largest_difference": np.abs(np.subtract(ours, theirs)).max(),
        "seconds": times[2] - times[0],
        "gensim_seconds": times[4] - times[2],
        **dict(zip(stages, np.diff(times), strict=True)),
    }


def _best_label(labels: list[str], scores: np.ndarray) -> Predictions:
    """scores: [documents, topics]. Each topic has the label in its position, if there are any."""
    best = scores.argmax(axis=1)
    selected = np.eye(scores.shape[1], dtype=bool)[best]
    return Predictions(labels, scores, selected, best, np.zeros(len(best), bool))
