"""Anchored CorEx (Gallagher et al., 2017), the baseline for training from seed keywords."""

import time
from collections.abc import Sequence

import numpy as np
from corextopic.corextopic import Corex
from sklearn.feature_extraction.text import CountVectorizer

from topicserve_core.io.arrays import Floats
from topicserve_core.manifest import Topic


class AnchoredCorex:
    def __init__(self, texts: Sequence[str], seeded: Sequence[Topic], random_seed: int = 0) -> None:
        self._vectorizer = CountVectorizer(
            stop_words="english", binary=True, min_df=5, max_features=20_000
        )
        counts = self._vectorizer.fit_transform(texts)
        words = list(self._vectorizer.get_feature_names_out())
        # CorEx drops a group with no known word, which would shift the topics after it.
        anchors = [[k for k in topic.keywords if k in words] for topic in seeded]
        assert all(anchors)
        start = time.perf_counter()
        self._model = Corex(n_hidden=len(anchors), seed=random_seed)
        self._model.fit(counts, words=words, anchors=anchors, anchor_strength=3)
        self.fit_seconds = time.perf_counter() - start

    def scores(self, texts: Sequence[str]) -> Floats:
        """[texts, seed groups]: the probability that each topic is present."""
        probabilities, _ = self._model.transform(self._vectorizer.transform(texts), details=True)
        return np.asarray(probabilities)
