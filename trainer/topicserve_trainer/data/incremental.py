"""Extends an analysis by a fine-tune's few documents, without reading the others again.

The vocabulary gains their words, and keeps its phrases and weights until the next whole analysis.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.vocabulary import Vocabulary, phrase_key, split_phrase_key
from topicserve_core.io.arrays import Array, Ints
from topicserve_core.store.segments import StoredDocument
from topicserve_core.system.parallel import in_this_thread
from topicserve_trainer.data.shards import Selection
from topicserve_trainer.data.term_file import TermFile, count_terms, stable_ids
from topicserve_trainer.data.tokenization import TokenizedCorpus, tokenize
from topicserve_trainer.progress import silent

_ROWS_PER_COPY = 20_000


class Increment:
    """`documents` start with those that `terms` has."""

    def __init__(
        self, documents: Sequence[StoredDocument], analyzer: Analyzer, terms: TermFile
    ) -> None:
        self._documents, self._terms, self._tokenizer = documents, terms, analyzer.tokenizer
        old, size = analyzer.vocabulary, len(terms.usable)
        self._old = old

        is_corrected = np.array([d.correction for d in documents])
        is_corrected[:size] &= np.diff(terms.unknown_offsets) > 0
        corrected = self._tokenized(np.flatnonzero(is_corrected))
        self.words = sorted(corrected.corrected_words - old.word_ids.keys())
        self.analyzer = analyzer.with_vocabulary(self._extended(old)) if self.words else analyzer
        # An old document that holds a new word now reads differently too.
        self._rows = np.append(terms.holding_unknown(self.words), np.arange(size, len(documents)))

    def write(self, path: Path) -> None:
        changed = path.with_suffix(".changed")
        blocks = self._tokenized(self._rows).blocks
        TermFile.write(changed, map(partial(count_terms, self.analyzer.vocabulary), blocks))
        TermFile.write(path, self._spliced(TermFile(changed, len(self.analyzer.vocabulary))))
        changed.unlink()

    def _tokenized(self, rows: Ints) -> TokenizedCorpus:
        documents = Selection(self._documents, rows)
        return tokenize(documents, self._tokenizer, {}, (), in_this_thread, silent)

    def _extended(self, old: Vocabulary) -> Vocabulary:
        firsts, lasts = split_phrase_key(old.phrase_keys)
        # A new word weighs what it did as an unknown one.
        weights = np.full(len(self.words), old.weighting.unknown_weight)
        return Vocabulary(
            [*old.words, *self.words],
            # Phrases come after the words, and so make room for the new ones.
            phrase_key(firsts + (firsts >= len(old.words)) * len(self.words), lasts),
            np.insert(old.term_weights, len(old.words), weights),
            old.weighting,
        )

    def _spliced(self, changed: TermFile) -> Iterator[dict[str, Array]]:
        size, done = len(self._terms.usable), 0
        replaced = self._rows[self._rows < size].tolist()
        for number, row in enumerate([*replaced, size]):
            for start in range(done, row, _ROWS_PER_COPY):
                kept = self._terms.block(start, min(start + _ROWS_PER_COPY, row))
                yield kept | {"term_ids": stable_ids(kept["term_ids"], self._old)}
            yield changed.block(number, number + 1 if row < size else len(self._rows))
            done = row + 1
