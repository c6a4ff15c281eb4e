"""Other ways to rank authors from a text. Each returns, for each text, all ids, best first."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document

GENSIM_TOPICS = 100


def tfidf(train: list[Document], ids: Sequence[str], texts: list[str]) -> Iterator[list[str]]:
    """The cosine with each author's mean TF-IDF vector."""
    vectorizer = TfidfVectorizer(sublinear_tf=True, stop_words="english", min_df=2)
    documents = vectorizer.fit_transform(document.text for document in train)
    profiles = normalize(_works(train, ids) @ documents)
    return _rankings((vectorizer.transform(texts) @ profiles.T).toarray(), ids)


def gensim(train: list[Document], ids: Sequence[str], texts: list[str]) -> Iterator[list[str]]:
    """The text's likelihood under each author in gensim's AuthorTopicModel of their documents."""
    works = _works(train, ids)
    theirs = np.unique(works.indices)
    works = works[:, theirs]
    vectorizer = CountVectorizer(stop_words="english", min_df=2, max_df=0.5)
    counts = vectorizer.fit_transform(train[row].text for row in theirs)
    by_author = {id: works[[row]].indices.tolist() for row, id in enumerate(ids)}
    model = fit_author_topic_model(counts, by_author, num_topics=GENSIM_TOPICS, passes=10)
    mixtures = normalize(model.state.gamma[[model.author2id[id] for id in ids]], norm="l1")
    return _rankings(vectorizer.transform(texts) @ np.log(mixtures @ model.get_topics()).T, ids)


def fit_author_topic_model(
    counts: csr_array, works: dict[str, list[int]], seed: int = 0, **options: int
) -> Any:
    """counts: [documents, words]; works: each author's rows of it."""
    from gensim.matutils import Sparse2Corpus
    from gensim.models import AuthorTopicModel

    corpus = list(Sparse2Corpus(counts, documents_columns=False))
    words = {column: str(column) for column in range(counts.shape[1])}
    return AuthorTopicModel(
        corpus, id2word=words, author2doc=works, eval_every=0, random_state=seed, **options
    )


def _works(train: list[Document], ids: Sequence[str]) -> csr_array:
    """[authors, documents]"""
    rows = {id: row for row, id in enumerate(ids)}
    pairs = [
        (rows[id], column)
        for column, document in enumerate(train)
        for id in set(map(author_id, document.authors))
        if id in rows
    ]
    return csr_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(len(ids), len(train)))


def _rankings(scores: np.ndarray, ids: Sequence[str]) -> Iterator[list[str]]:
    return ([ids[column] for column in np.argsort(-row).tolist()] for row in scores)
