"""Build the author index of a corpus. Nothing in it is trained, so every version rebuilds it."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.arrays import Floats, Ints, Mask
from topicserve_core.authors import habits
from topicserve_core.authors.layout import AuthorTables, Strings
from topicserve_core.authors.names import author_id, name_key, search_key
from topicserve_core.authors.rare_words import rare_uses
from topicserve_core.authors.vectors import largest, unit_rows
from topicserve_core.corpus import Document

# Terms in more documents than both of these say little, and would be most of a search's work.
_COMMON_SHARE = 0.1
_COMMON_COUNT = 1000
_HABITS = 256
# Above 1, since rare terms say more about who wrote a text than about its topic.
_RARITY_POWER = 1.3
_PHRASE_WEIGHT = 0.5


def write_author_index(
    folder: Path,
    documents: Sequence[Document],
    *,
    counts: csr_array,
    topics: Floats,
    word_count: int,
    describable: Mask,
) -> int:
    """Write the index into a bundle's folder, and return how many authors it has.

    counts: [documents, terms], where the first `word_count` terms are words and the rest phrases
    topics: [documents, topics]
    describable: [terms], true for those fit to show people
    """
    names, bylines = _bylines([document.authors for document in documents])
    if not names:
        return 0
    signed = np.flatnonzero(np.diff(bylines.indptr))
    bylines, topics = bylines[signed], topics[signed].astype(np.float32)
    if len(signed) < len(documents):
        documents, counts = [documents[row] for row in signed.tolist()], counts[signed]
    works = bylines.T.tocsr().astype(np.float32)
    document_counts = np.diff(works.indptr).astype(np.int32)

    # An author's part in a document goes by their record, and the parts sum to 1. So a
    # thousand names on one paper count for as much as one name.
    credit = works.copy()
    credit.data[:] = (
        np.repeat(document_counts, document_counts) / (bylines @ document_counts)[works.indices]
    )

    term_weights, common_terms = _term_weights(counts, word_count)
    document_terms = unit_rows(counts, term_weights)
    used = habits.usage(counts, common_terms)
    topic_usage = habits.usage_by_topic(used, topics)
    document_habits = habits.habits(used, topics, topic_usage)
    ids = np.array([int(author_id(name), 16) for name in names], np.uint64)
    AuthorTables(
        names=Strings.of(names),
        search_keys=Strings.of(f" {search_key(name)} " for name in names),
        ids=ids,
        id_order=np.argsort(ids),
        document_counts=document_counts,
        term_totals=works @ document_terms.sum(axis=1),
        topic_norms=np.linalg.norm(works @ topics, axis=1),
        credit=credit,
        bylines=bylines,
        document_ids=Strings.of(document.id for document in documents),
        document_topics=topics,
        document_terms=document_terms,
        postings=document_terms.T.tocsr(),
        term_weights=term_weights,
        describable=describable,
        rare_uses=rare_uses([document.text for document in documents]),
        common_terms=common_terms,
        topic_usage=topic_usage,
        document_habits=np.rint(document_habits * habits.SCALE).astype(np.int8),
    ).write(folder)
    return len(names)


def _bylines(authors: Sequence[Sequence[str]]) -> tuple[list[str], csr_array]:
    """Number the authors, most documents first. Each goes by their commonest spelling."""
    keys = {name: name_key(name) for name, _ in Counter(chain.from_iterable(authors)).most_common()}
    spellings = {key: name for name, key in reversed(keys.items())}
    signers = [{keys[name] for name in names} - {""} for names in authors]
    counts = Counter(chain.from_iterable(signers))
    ordered = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    numbers = {key: number for number, key in enumerate(ordered)}

    columns = np.array([numbers[key] for key in chain.from_iterable(signers)], np.int32)
    starts = np.cumsum([0, *map(len, signers)], dtype=np.int32)
    bylines = csr_array(
        (np.ones(len(columns), bool), columns, starts), shape=(len(authors), len(ordered))
    )
    bylines.sort_indices()
    return [" ".join(spellings[key].split()) for key in ordered], bylines


def _term_weights(counts: csr_array, word_count: int) -> tuple[Floats, Ints]:
    """Each term's weight, and the commonest of the terms that are given none."""
    documents, terms = counts.shape
    frequencies = np.bincount(counts.indices, minlength=terms)
    weights = np.log((documents + 1) / (frequencies + 0.5)).astype(np.float32) ** _RARITY_POWER
    weights[word_count:] *= _PHRASE_WEIGHT
    common = np.flatnonzero(frequencies > max(_COMMON_SHARE * documents, _COMMON_COUNT))
    weights[common] = 0
    return weights, common[largest(frequencies[common], _HABITS)]
