"""A whole corpus as word ids, before there is a vocabulary."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import WordSequences
from topicserve_core.arrays import Ints


@dataclass(frozen=True)
class TokenizedCorpus:
    """Word ids here index `words`, which has every word of the corpus."""

    words: list[str]
    documents: WordSequences
    # Each distinct chunk with its words, joined by spaces.
    chunks: dict[str, str]
    chunk_words: WordSequences
    chunk_counts: Ints


def tokenize(
    texts: Iterable[str], tokenizer: Tokenizer, known_chunks: Mapping[str, str]
) -> TokenizedCorpus:
    """spaCy sees each distinct chunk once, and none of `known_chunks`."""
    distinct, chunk_ids = number(text.split() for text in texts)
    new = [chunk for chunk in distinct if chunk not in known_chunks]
    found = {**known_chunks, **dict(zip(new, map(" ".join, tokenizer.split(new)), strict=True))}
    chunks = {chunk: found[chunk] for chunk in distinct}
    words, chunk_words = number(joined.split() for joined in chunks.values())
    expanded = select(chunk_words, chunk_ids.ids)
    documents = WordSequences(expanded.ids, expanded.offsets[chunk_ids.offsets])
    return TokenizedCorpus(words, documents, chunks, chunk_words, np.bincount(chunk_ids.ids))


def select(sequences: WordSequences, rows: Ints) -> WordSequences:
    """The sequences at these rows, in this order."""
    lengths = np.diff(sequences.offsets)[rows]
    offsets = np.concatenate([[0], lengths.cumsum()])
    source = np.arange(offsets[-1]) + (sequences.offsets[rows] - offsets[:-1]).repeat(lengths)
    return WordSequences(sequences.ids[source], offsets)


def number(sequences: Iterable[list[str]]) -> tuple[list[str], WordSequences]:
    """The distinct strings, and the sequences as indexes into them."""
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    ids, offsets = array("i"), [0]
    for sequence in sequences:
        ids.extend(map(numbers.__getitem__, sequence))
        offsets.append(len(ids))
    return list(numbers), WordSequences(np.array(ids, np.int32), np.array(offsets))
