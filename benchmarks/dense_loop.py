"""FANToM's DVAE as a plain PyTorch loop: dense word counts, and the settings of its Table 3."""

import math
import time

import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import MultiLabelBinarizer
from torch import nn
from torch.distributions import Dirichlet, kl_divergence

from topicserve_core.corpus import Document

EPOCHS, BATCH_SIZE, HIDDEN, DROPOUT = 100, 128, 512, 0.25
LEARNING_RATE, PRIOR, KL_WEIGHT = 0.001, 0.02, 2
_WARM_UP_STEPS = 3


class DenseLoop:
    """It has no author decoder and no validation, both of which would only slow it."""

    def __init__(self, documents: list[Document]) -> None:
        vectorizer = CountVectorizer(stop_words="english", min_df=30, max_df=0.85, dtype="float32")
        self._counts = vectorizer.fit_transform(document.text for document in documents)
        labels = MultiLabelBinarizer().fit_transform([document.labels for document in documents])
        self._masks = torch.tensor(labels, dtype=torch.float32)
        self.words, topics = self._counts.shape[1], labels.shape[1]
        self._encoder = nn.Sequential(
            nn.Linear(self.words, HIDDEN),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
            nn.Linear(HIDDEN, topics),
            nn.BatchNorm1d(topics),
            nn.Softplus(),
        )
        self._decoder = nn.Sequential(
            nn.Linear(topics, self.words), nn.BatchNorm1d(self.words), nn.LogSoftmax(dim=1)
        )
        parameters = [*self._encoder.parameters(), *self._decoder.parameters()]
        self._optimizer = torch.optim.Adam(parameters, LEARNING_RATE)

    def scaled_seconds(self, threads: int, seconds: float) -> float:
        """How long all the epochs would take. Dense steps all cost the same, so a few will tell."""
        torch.set_num_threads(threads)
        for _ in range(_WARM_UP_STEPS):
            self._step()
        steps, start = 0, time.perf_counter()
        while (taken := time.perf_counter() - start) < seconds:
            self._step()
            steps += 1
        return taken / steps * math.ceil(len(self._masks) / BATCH_SIZE) * EPOCHS

    def _step(self) -> None:
        rows = torch.randint(len(self._masks), (BATCH_SIZE,))
        counts, mask = torch.from_numpy(self._counts[rows.numpy()].toarray()), self._masks[rows]
        posterior = Dirichlet((self._encoder(counts) * mask).clamp(min=1e-5))
        prior = Dirichlet((PRIOR * mask).clamp(min=1e-5))
        reconstruction = -(counts * self._decoder(posterior.rsample())).sum(dim=1)
        loss = (reconstruction + KL_WEIGHT * kl_divergence(posterior, prior)).mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
