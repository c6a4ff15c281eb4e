"""A corpus as terms. A checkpoint keeps it, so that a fine-tune analyses only when it must."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import TypeAdapter
from scipy.sparse import csr_array

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import UNKNOWN, Features
from topicserve_core.arrays import Floats, Mask, read_arrays, write_arrays
from topicserve_core.manifest import Topic
from topicserve_core.record import Record
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.keywords import keyword_forms
from topicserve_trainer.terms import TermSettings, build_analyzer
from topicserve_trainer.tokenized import select, tokenize
from topicserve_trainer.topic_words import context_variety

_ARRAYS_FILE = "corpus.safetensors"
_CHUNKS_FILE = "chunks.json"
_SOURCE_FILE = "corpus.json"
_CHUNKS = TypeAdapter(dict[str, str])


class _Source(Record):
    """What an analysis was made from."""

    digest: str
    keywords: tuple[str, ...]


@dataclass(frozen=True)
class AnalysedCorpus:
    analyzer: Analyzer
    # [documents, terms]: what the encoder reads, and plain counts. They have the same entries.
    features: csr_array
    counts: csr_array
    # The documents that have a known word.
    usable: Mask
    # [words]: see context_variety.
    variety: Floats
    # Each distinct chunk with its words, as JSON: only a new analysis reads it.
    chunks: bytes
    source: _Source

    def save(self, folder: Path) -> None:
        """All but the analyzer, which is in the bundle."""
        counts = self.counts.data
        arrays = {
            **Features.of(self.features)._asdict(),
            "counts": counts.astype(np.min_scalar_type(int(counts.max(initial=0)))),
            "usable": self.usable,
            "variety": self.variety,
        }
        write_arrays(folder / _ARRAYS_FILE, arrays)
        (folder / _CHUNKS_FILE).write_bytes(self.chunks)
        (folder / _SOURCE_FILE).write_text(self.source.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path, analyzer: Analyzer) -> Self:
        arrays = read_arrays(folder / _ARRAYS_FILE)
        features, counts = (
            Features(
                arrays[name].astype(np.float32), arrays["term_ids"].copy(), arrays["offsets"].copy()
            ).matrix(len(analyzer.vocabulary))
            for name in ("values", "counts")
        )
        source = _Source.model_validate_json((folder / _SOURCE_FILE).read_bytes())
        chunks = (folder / _CHUNKS_FILE).read_bytes()
        return cls(analyzer, features, counts, arrays["usable"], arrays["variety"], chunks, source)

    def keyword_terms(self, keywords: Sequence[str]) -> dict[str, list[int]]:
        """Each keyword, to the term ids of its forms that occur."""
        vocabulary = self.analyzer.vocabulary
        forms = _forms(keywords, vocabulary.words, self.analyzer.tokenizer)
        return {
            keyword: [term for form in found if (term := vocabulary.find(form)) != UNKNOWN]
            for keyword, found in forms.items()
        }


def analyse(
    documents: Sequence[StoredDocument],
    topics: Sequence[Topic],
    tokenizer: Tokenizer,
    settings: TermSettings,
    earlier: AnalysedCorpus | None = None,
) -> AnalysedCorpus:
    """Held-out documents have no say in the vocabulary or its weights.

    `earlier` is used as it is if it has these texts, and a term for each keyword that is new.
    """
    held_out = np.array([document.held_out for document in documents])
    correction = np.array([document.correction for document in documents]) & ~held_out
    # Many more topics would leave room for fewer terms.
    digest = hashlib.sha256(f"{settings}{len(topics) // 32}".encode())
    digest.update(held_out.tobytes() + correction.tobytes())
    for document in documents:
        digest.update(document.text.encode() + b"\xff")
    keywords = dict.fromkeys(k for t in topics for k in (*t.keywords, *t.banned_keywords))
    source = _Source(digest=digest.hexdigest(), keywords=tuple(keywords))
    if earlier and earlier.source.digest == source.digest:
        new = keywords.keys() - earlier.source.keywords
        if UNKNOWN not in [earlier.analyzer.vocabulary.find(tokenizer.words(k)) for k in new]:
            return replace(earlier, source=source)

    known_chunks = _CHUNKS.validate_json(earlier.chunks) if earlier else {}
    corpus = tokenize((document.text for document in documents), tokenizer, known_chunks)
    forms = _forms(source.keywords, corpus.words, tokenizer)
    analyzer, sequences = build_analyzer(
        corpus,
        tokenizer,
        settings,
        training=np.flatnonzero(~held_out),
        corrections=np.flatnonzero(correction),
        keywords=[form for found in forms.values() for form in found],
        topic_count=len(topics),
    )
    vocabulary = analyzer.vocabulary
    features, counts = (
        _narrow(found).matrix(len(vocabulary))
        for found in (vocabulary.features(sequences), vocabulary.counts(sequences))
    )
    usable = vocabulary.known_share(sequences) > 0
    variety = context_variety(select(sequences, np.flatnonzero(~held_out)), len(vocabulary.words))
    chunks = _CHUNKS.dump_json(corpus.chunks)
    return AnalysedCorpus(analyzer, features, counts, usable, variety, chunks, source)


def _forms(
    keywords: Sequence[str], words: Sequence[str], tokenizer: Tokenizer
) -> dict[str, list[tuple[str, ...]]]:
    typed = {keyword: tokenizer.words(keyword) for keyword in keywords}
    return keyword_forms(typed, words, tokenizer.rules.language)


def _narrow(found: Features) -> Features:
    """In 32 bits where they fit, which halves the memory and speeds every product."""
    index = np.int32 if len(found.values) < 2**31 else np.int64
    values = found.values.astype(np.float32, copy=False)
    return Features(values, found.term_ids.astype(index), found.offsets.astype(index))
