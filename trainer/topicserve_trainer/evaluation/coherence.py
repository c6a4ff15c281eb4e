"""How well a topic's words go together in a reference corpus.

C_V and NPMI are from "Exploring the Space of Topic Coherence Measures" (Röder et al., 2015), and
diversity and quality from "Topic Modeling in Embedding Spaces" (Dieng et al., 2020).
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from topicserve_core.errors import InvalidInput
from topicserve_core.io.arrays import Floats, Ints
from topicserve_core.record import Record
from topicserve_trainer.data.tokenization import encode_tokens

TOP_WORDS = 10
_STRICT_DIVERSITY_WORDS = 25
_C_V_WINDOW = 110
_NPMI_WINDOW = 10
_EPSILON = 1e-12
# No model's tokenizer is used, so that any two models are measured alike. C++ and C# stay whole.
_WORD = re.compile(r"\w+(?:\+\+|#)?")
# Thai, kana and Han have no spaces. Each character is a word, and so their words match as phrases.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


class Coherence(Record):
    """Means over topics, and then each topic's own figures."""

    c_v: float
    npmi: float
    diversity: float
    topic_quality: float
    # Harder to flatter with rare words: a missing word scores 0, and diversity is of the top 25.
    strict_topic_quality: float
    c_v_by_topic: tuple[float, ...]
    npmi_by_topic: tuple[float, ...]
    # Topic words that the reference lacks. They are left out, as in gensim.
    missing_words: tuple[str, ...]


class _Spans(NamedTuple):
    """Ranges of sliding windows that hold a word, by start position. Both arrays are sorted."""

    starts: Ints
    ends: Ints


def reference_words(text: str) -> list[str]:
    return _WORD.findall(_UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text).lower()))


def diversity(topics: Sequence[Sequence[str]], top: int = TOP_WORDS) -> float:
    """The share of the topics' top words that are distinct."""
    words = [word for topic in topics for word in topic[:top]]
    return len(set(words)) / max(len(words), 1)


class ReferenceCorpus:
    """A corpus to count co-occurrence in. Reading it is the slow part, so keep it for reuse."""

    def __init__(self, texts: Iterable[str]) -> None:
        words, (self._ids, self._offsets) = encode_tokens(map(reference_words, texts))
        if not words:
            raise InvalidInput("The reference corpus has no words. Choose one with running text.")
        self._word_ids = {word: i for i, word in enumerate(words)}

    def measure(self, topics: Sequence[Sequence[str]]) -> Coherence:
        """topics: each topic's words or phrases, best first."""
        tops = [topic[:TOP_WORDS] for topic in topics]
        positions = self._find(word for top in tops for word in top)
        c_v, npmi, found_share = np.zeros((3, len(tops)))
        for i, top in enumerate(tops):
            found = [positions[word] for word in top if len(positions[word])]
            if len(found) > 1:  # A word alone would be perfectly coherent. Its topic scores 0.
                c_v[i] = _c_v(self._npmi(found, _C_V_WINDOW))
                npmi[i] = self._npmi(found, _NPMI_WINDOW)[np.triu_indices(len(found), 1)].mean()
                found_share[i] = len(found) / len(top)
        strict_diversity = diversity(topics, _STRICT_DIVERSITY_WORDS)
        return Coherence(
            c_v=c_v.mean(),
            npmi=npmi.mean(),
            diversity=diversity(topics),
            topic_quality=c_v.mean() * diversity(topics),
            strict_topic_quality=(c_v * found_share).mean() * strict_diversity,
            c_v_by_topic=tuple(c_v),
            npmi_by_topic=tuple(npmi),
            missing_words=tuple(word for word, at in positions.items() if not len(at)),
        )

    def _find(self, terms: Iterable[str]) -> dict[str, Ints]:
        """Each term's positions in the corpus. A phrase's are those of its first word."""
        unknown = len(self._word_ids)
        spelt = {
            term: [self._word_ids.get(word, unknown) for word in reference_words(term)] or [unknown]
            for term in terms
        }
        is_first = np.zeros(unknown + 1, bool)
        is_first[[ids[0] for ids in spelt.values()]] = True
        candidates = np.flatnonzero(is_first[self._ids])
        candidate_ids = self._ids[candidates]
        positions = {}
        for term, (first, *rest) in spelt.items():
            at = candidates[candidate_ids == first]
            at = at[at + len(rest) < self._offsets[self._offsets.searchsorted(at, "right")]]
            for step, word in enumerate(rest, start=1):
                at = at[self._ids[at + step] == word]
            positions[term] = at
        return positions

    def _npmi(self, positions: list[Ints], window: int) -> Floats:
        """[words, words]"""
        # A document shorter than the window is one window.
        windows = np.maximum(np.diff(self._offsets) - window + 1, 1)
        joint = _overlaps([self._spans(at, window, windows) for at in positions]) / windows.sum()
        chance = np.outer(joint.diagonal(), joint.diagonal())
        npmi: Floats = np.log((joint + _EPSILON) / chance) / -np.log(joint + _EPSILON)
        return npmi

    def _spans(self, at: Ints, window: int, windows: Ints) -> _Spans:
        documents = self._offsets.searchsorted(at, "right") - 1
        first = self._offsets[documents]
        starts = np.maximum(at - window + 1, first)
        # As in gensim, whose figures papers report, a word is gone once any copy of it slides out.
        ends = np.minimum(at[at.searchsorted(starts)] + 1, first + windows[documents])
        return _Spans(starts, ends)


def _overlaps(words: list[_Spans]) -> Floats:
    """[words, words]: how many windows hold both. Windows between two edges are all alike."""
    edges = np.concatenate([edge for spans in words for edge in spans])
    edges.sort()
    lengths = np.diff(edges)
    points, lengths = edges[:-1][lengths > 0], lengths[lengths > 0]
    present = np.array(
        [
            starts.searchsorted(points, "right") > ends.searchsorted(points, "right")
            for starts, ends in words
        ],
        dtype=float,
    )
    overlaps: Floats = (present * lengths) @ present.T
    return overlaps


def _c_v(npmi: Floats) -> float:
    """The mean cosine between each word's row and the sum of all the rows."""
    whole = npmi.sum(axis=0)
    lengths = np.linalg.norm(npmi, axis=1) * np.linalg.norm(whole)
    return float((npmi @ whole / np.maximum(lengths, _EPSILON)).mean())
