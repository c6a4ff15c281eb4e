"""A corpus as terms, on disk. A checkpoint keeps it, so a fine-tune analyses only when it must."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary, WordSequences
from topicserve_core.io.arrays import Floats, read_arrays, write_arrays
from topicserve_core.manifest import Topic
from topicserve_core.record import Record
from topicserve_core.store.segments import StoredDocument
from topicserve_core.system.parallel import Mapper, on_all_cores
from topicserve_trainer.data.incremental import Increment
from topicserve_trainer.data.keywords import keyword_forms
from topicserve_trainer.data.term_file import TermFile, count_terms
from topicserve_trainer.data.tokenization import TokenBlock, tokenize
from topicserve_trainer.data.topic_words import context_variety
from topicserve_trainer.data.vocabulary import TermSettings, build_analyzer
from topicserve_trainer.progress import Progress, between, silent

_TERMS_FILE = "corpus.safetensors"
_VARIETY_FILE = "variety.safetensors"
_CHUNKS_FILE = "chunks.json"
_SOURCE_FILE = "corpus.json"
_CHUNKS = TypeAdapter(dict[str, str])
_BLOCKS_FOR_VARIETY = 24
# A corpus that has grown by more than this is analysed anew, for its phrases and weights.
_MAX_GROWTH = 1.1


class _Source(Record):
    """What an analysis was made from."""

    digest: str
    keywords: tuple[str, ...]
    # The number of documents: now, and when the vocabulary was last chosen from all of them.
    size: int
    whole_size: int

    def save(self, folder: Path) -> None:
        (folder / _SOURCE_FILE).write_text(self.model_dump_json(), encoding="utf-8")


@dataclass(frozen=True)
class Analysis:
    """Its files are in `folder`, but for the analyzer's, which belong to the bundle."""

    folder: Path
    analyzer: Analyzer
    source: _Source

    @classmethod
    def read(cls, folder: Path, analyzer: Analyzer) -> Self:
        source = _Source.model_validate_json((folder / _SOURCE_FILE).read_bytes())
        return cls(folder, analyzer, source)

    @property
    def terms(self) -> TermFile:
        return TermFile(self.folder / _TERMS_FILE, len(self.analyzer.vocabulary))

    @property
    def variety(self) -> Floats:
        """[words]: see context_variety."""
        return read_arrays(self.folder / _VARIETY_FILE)["variety"]


def analyse(
    documents: Sequence[StoredDocument],
    topics: Sequence[Topic],
    tokenizer: Tokenizer,
    settings: TermSettings,
    folder: Path,
    *,
    earlier: Analysis | None = None,
    private: bool = False,
    mapper: Mapper = on_all_cores,
    progress: Progress = silent,
) -> Analysis:
    """Extends `earlier` if a few documents were appended, and otherwise analyses them all.

    If `private`, the analyzer holds no term that could point to a document or two.
    """
    # Many more topics would leave room for fewer terms.
    digest, continues = hashlib.sha256(f"{settings}{len(topics) // 32}".encode()), False
    for count, document in enumerate(documents, start=1):
        digest.update(document.text.encode() + b"\xff")
        if earlier and count == earlier.source.size:
            continues = digest.hexdigest() == earlier.source.digest
    keywords = tuple(dict.fromkeys(k for t in topics for k in (*t.keywords, *t.banned_keywords)))
    size = len(documents)
    source = _Source(digest=digest.hexdigest(), keywords=keywords, size=size, whole_size=size)
    if earlier and continues and (extended := _extended(earlier, documents, source, folder)):
        return extended

    source.save(folder)
    corpus = tokenize(
        documents,
        tokenizer,
        _CHUNKS.validate_json((earlier.folder / _CHUNKS_FILE).read_bytes()) if earlier else {},
        {word for keyword in keywords for word in tokenizer.words(keyword)},
        mapper,
        between(progress, 0.0, 0.6),
    )
    (folder / _CHUNKS_FILE).write_bytes(_CHUNKS.dump_json(corpus.chunks))
    forms = keyword_forms(source.keywords, list(corpus.frequencies), tokenizer)
    analyzer = build_analyzer(
        corpus,
        tokenizer,
        settings,
        keywords=[form for found in forms.values() for form in found[: 1 if private else None]],
        private=private,
        topic_count=len(topics),
        mapper=mapper,
    )
    progress("Analysing the text", 0.8)
    blocks, vocabulary = corpus.blocks, analyzer.vocabulary
    del corpus  # Its counters are large.
    TermFile.write(
        folder / _TERMS_FILE, mapper(partial(count_terms, vocabulary), blocks, in_numpy=True)
    )
    write_arrays(folder / _VARIETY_FILE, {"variety": _variety(blocks, vocabulary)})
    return Analysis(folder, analyzer, source)


def _extended(
    earlier: Analysis, documents: Sequence[StoredDocument], source: _Source, folder: Path
) -> Analysis | None:
    """None if the corpus has grown too much, or if a new keyword would have no term."""
    if source.size > _MAX_GROWTH * earlier.source.whole_size:
        return None
    increment = Increment(documents, earlier.analyzer, earlier.terms)
    analyzer, new = increment.analyzer, set(source.keywords) - set(earlier.source.keywords)
    if UNKNOWN in [analyzer.find(keyword) for keyword in new]:
        return None
    increment.write(folder / _TERMS_FILE)
    variety = np.pad(earlier.variety, (0, len(increment.words)), constant_values=1)
    write_arrays(folder / _VARIETY_FILE, {"variety": variety})
    shutil.copyfile(earlier.folder / _CHUNKS_FILE, folder / _CHUNKS_FILE)
    source = source.model_copy(update={"whole_size": earlier.source.whole_size})
    source.save(folder)
    return Analysis(folder, analyzer, source)


def _variety(blocks: Sequence[TokenBlock], vocabulary: Vocabulary) -> Floats:
    step = -(-len(blocks) // _BLOCKS_FOR_VARIETY)
    sample = [blocks[i].word_ids(vocabulary) for i in range(0, len(blocks), step)]
    lengths = np.concatenate([[0], *(np.diff(words.offsets) for words in sample)])
    ids = np.concatenate([words.ids for words in sample])
    return context_variety(WordSequences(ids, lengths.cumsum()), len(vocabulary.words))
