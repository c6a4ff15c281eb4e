"""The one inference path. The server, the commands and the trainer's scores all use it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import islice
from typing import NamedTuple, Self, TypeVar

import numpy as np

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.vocabulary import Features, is_wordlike
from topicserve_core.authors.index import AuthorIndex
from topicserve_core.errors import NotReady, TopicserveError
from topicserve_core.inference.runtime import Device, DeviceChoice, OnnxEncoder, choose_device
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.inference.sentences.encoder import SentenceEncoder
from topicserve_core.inference.sentences.reader import SentenceReader
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.io.spool import first_batch
from topicserve_core.manifest import ModelInfo, Topic
from topicserve_core.store.copies import Folder
from topicserve_core.store.store import Store

_BATCH_SIZE = 256
_MAX_BATCH_CHARACTERS = 3_000_000
_EXPLAINING_WORDS = 10
# With a sentence encoder, explaining a term costs a forward pass.
_MAX_EXPLAINED_TERMS_WITH_SENTENCES = 64
# An explanation has a logit for each term and topic: gigabytes, for a long text in one go.
_TERMS_PER_RUN = 1_024
_T = TypeVar("_T")


class Status(StrEnum):
    OK = "ok"
    ABSTAINED = "abstained"
    NO_KNOWN_WORDS = "no_known_words"


class Options(NamedTuple):
    # How many topics and labels to return; None for all.
    top_k: int | None = 3
    min_confidence: float = 0.0
    explain: bool = False


class Result(NamedTuple):
    """One document's answer. DocumentTopics in topics.proto describes each field."""

    status: Status
    label: str | None
    confidence: float
    topics: list[tuple[Topic, float]]
    labels: list[tuple[str, float]]
    known_word_share: float
    words: list[tuple[str, float]]
    # The names of the labels that apply. All are in `labels`, whatever `top_k` is.
    selected: tuple[str, ...] = ()


class Scores(NamedTuple):
    """The model's outputs for a batch of documents, as arrays."""

    features: Features
    logits: Floats  # [documents, topics], before the temperature
    topics: Floats  # [documents, topics], in the order of `info.topics`
    labels: Floats  # [documents, labels], in the order of `info.labels`
    known_word_share: Floats  # [documents]
    analysis_seconds: float

    @property
    def readable(self) -> Mask:
        """Whether each document has a known word. If it has none, its scores mean nothing."""
        return self.known_word_share > 0


class Engine:
    """One version of a model, ready to answer. Safe to share between threads."""

    def __init__(
        self,
        info: ModelInfo,
        folder: Folder,
        device: Device = "cpu",
        sentence_encoder: SentenceEncoder | None = None,
    ) -> None:
        """`sentence_encoder` is the bundle's own, if the caller has it loaded already."""
        self.info, self.device = info, device
        self.analyzer = Analyzer.load(folder.path)
        self.encoder = OnnxEncoder(folder.path, device)
        self._sentences = None
        if info.input_kind == "word_pieces":
            encoder = sentence_encoder or SentenceEncoder(folder.path, device)
            self._sentences = SentenceReader.load(folder.path, encoder, self.analyzer.vocabulary)
        # A sentence encoder takes milliseconds a document and releases the GIL: use a thread.
        self.is_slow = self._sentences is not None
        self._authors = AuthorIndex(folder.path) if info.author_count else None
        self._folder = folder  # A downloaded copy lasts only as long as this is held.
        self.scorer = TopicScorer.of(info)
        self._labels = info.labels

    @classmethod
    def open(cls, store: Store, reference: str, device: DeviceChoice = "cpu") -> Self:
        """Load news, news@3 or news@candidate, and check that it answers."""
        manifest = store.manifest(reference)
        device, _ = choose_device(device)
        try:
            engine = cls(manifest, store.bundle(manifest), device)
            engine.infer(engine.analyzer.vocabulary.words[:2])
        except NotReady:
            store.manifest(manifest.reference)  # If it was pruned meanwhile, say that instead.
            raise
        except TopicserveError:
            raise
        except Exception as error:
            raise NotReady(f"{manifest.reference} does not load: {error}") from error
        return engine

    @property
    def authors(self) -> AuthorIndex:
        if self._authors is None:
            raise NotReady(
                'This model has no authors. Train it on documents with an "authors" field.',
                field="model",
            )
        return self._authors

    def score(self, texts: Sequence[str]) -> Scores:
        began = time.perf_counter()
        sequences = self.analyzer.word_ids(texts)
        vocabulary = self.analyzer.vocabulary
        features = inputs = vocabulary.features(sequences)
        known = vocabulary.known_share(sequences)
        analysis_seconds = time.perf_counter() - began
        if self._sentences:
            inputs = self._sentences.extend(features, self._sentences.encoder.embed(texts))
        logits = self.encoder.topic_logits(inputs)
        return Scores(features, logits, *self.scorer(logits), known, analysis_seconds)

    def score_batches(
        self, items: Iterable[_T], text: Callable[[_T], str] = str, batch_size: int = _BATCH_SIZE
    ) -> Iterator[tuple[list[_T], Scores]]:
        """Score any number of texts, or of items that have one, in bounded memory."""
        for batch in in_batches(items, text, batch_size):
            yield batch, self.score(list(map(text, batch)))

    def infer(self, texts: Sequence[str], options: Options = Options()) -> list[Result]:  # noqa: B008
        return self.results(self.score(texts), options)

    def results(self, scores: Scores, options: Options) -> list[Result]:
        rows = zip(
            _best(scores.topics, self.info.topics, options.top_k),
            _best(scores.labels, self._labels, options.top_k),
            scores.known_word_share.tolist(),
            strict=True,
        )
        results = []
        for row, (topics, labels, known) in enumerate(rows):
            if not known:
                results.append(Result(Status.NO_KNOWN_WORDS, None, 0.0, [], [], 0.0, []))
                continue
            winner, weight = topics[0]
            label, confidence = (None, weight) if winner.label is None else labels[0]
            words = self._explain(scores, row, label) if options.explain else []
            status = Status.OK
            if confidence < options.min_confidence:
                status, label = Status.ABSTAINED, None
            selected = () if label is None else (label,)
            results.append(
                Result(status, label, confidence, topics, labels, known, words, selected)
            )
        if self.info.multi_label:
            self._select_multi_label(results, scores.labels, options.min_confidence)
        return results

    def _select_multi_label(
        self, results: list[Result], scores: Floats, min_confidence: float
    ) -> None:
        applies = self.scorer.selected(scores) & (scores >= min_confidence)
        for row in np.flatnonzero(applies.sum(axis=1) > 1).tolist():
            if (result := results[row]).label is not None:
                found = {self._labels[i]: scores[row, i].item() for i in applies[row].nonzero()[0]}
                labels = sorted((dict(result.labels) | found).items(), key=lambda item: -item[1])
                selected = tuple(name for name, _ in labels if name in found)
                results[row] = result._replace(labels=labels, selected=selected)

    def _explain(self, scores: Scores, row: int, label: str | None) -> list[tuple[str, float]]:
        """How far each term, alone, moves the winning topic's logit above the average topic's."""
        span = slice(*scores.features.offsets[row : row + 2])
        term_ids, values = scores.features.term_ids[span], scores.features.values[span]
        if self._sentences:
            tried = np.argsort(-values, kind="stable")[:_MAX_EXPLAINED_TERMS_WITH_SENTENCES]
            term_ids, values = term_ids[tried], values[tried]
        of_label = [topic.label == label for topic in self.info.topics]
        winner = int((scores.topics[row] * of_label).argmax())
        runs = (slice(i, i + _TERMS_PER_RUN) for i in range(0, len(term_ids), _TERMS_PER_RUN))
        effects = np.concatenate([self._effects(term_ids[i], values[i], winner) for i in runs])
        vocabulary = self.analyzer.vocabulary
        words: list[tuple[str, float]] = []
        for i in np.argsort(-effects, kind="stable").tolist():
            if effects[i] <= 0 or len(words) == _EXPLAINING_WORDS:
                break
            term = vocabulary.term(term_ids[i])
            if all(map(is_wordlike, term.split())):
                words.append((term, float(effects[i]) / self.info.temperature))
        return words

    def _effects(self, term_ids: Ints, values: Floats, topic: int) -> Floats:
        # One document for each term, and an empty one last.
        alone = Features(values, term_ids, np.arange(len(term_ids) + 1))
        if self._sentences:
            alone = self._sentences.lone_terms(term_ids, values)
        offsets = np.append(alone.offsets, alone.offsets[-1])
        logits = self.encoder.topic_logits(alone._replace(offsets=offsets))
        shifts = logits[:-1] - logits[-1]
        effects: Floats = shifts[:, topic] - shifts.mean(axis=1)
        return effects


def in_batches(
    items: Iterable[_T], text: Callable[[_T], str], batch_size: int = _BATCH_SIZE
) -> Iterator[list[_T]]:
    """A batch is smaller if its texts are long."""
    rest = iter(items)
    while batch := first_batch(
        islice(rest, batch_size), lambda item: len(text(item)), _MAX_BATCH_CHARACTERS
    ):
        yield batch


def _best(scores: Floats, items: Sequence[_T], top_k: int | None) -> list[list[tuple[_T, float]]]:
    """Each row's best items with their scores."""
    order = (-scores).argsort(axis=1, kind="stable")[:, :top_k]
    best = scores[np.arange(len(scores))[:, None], order]
    item = items.__getitem__
    return [
        list(zip(map(item, columns), values, strict=True))
        for columns, values in zip(order.tolist(), best.tolist(), strict=True)
    ]
