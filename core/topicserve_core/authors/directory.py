"""Find authors by name or id, exactly or roughly."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz

from topicserve_core.authors.layout import AuthorTables
from topicserve_core.authors.names import ID, author_id, loose_id, search_key
from topicserve_core.authors.vectors import largest
from topicserve_core.errors import NotFound, quoted
from topicserve_core.io.arrays import Ints

_WORD_BREAK = re.compile(r"[\s,.]+")
_SHORTLIST = 200
_SUGGESTIONS = 3
_MAX_LISTED = 10
_MIN_SIMILARITY = 70
# How far behind the best suggestion another may be.
_SIMILARITY_MARGIN = 10


class Author(NamedTuple):
    id: str
    name: str
    document_count: int


class Directory:
    """Maps between authors and their numbers in the index.

    Scans over all names are NumPy operations on their bytes, which let other threads run.
    """

    def __init__(self, tables: AuthorTables) -> None:
        self._tables = tables

    def __len__(self) -> int:
        return len(self._tables.ids)

    def author(self, number: int) -> Author:
        tables = self._tables
        return Author(
            f"{tables.ids.item(number):016x}",
            tables.names[number],
            tables.document_counts.item(number),
        )

    def find(self, name_or_id: str) -> int | None:
        if ID.fullmatch(name_or_id) and (number := self._with_id(name_or_id)) is not None:
            return number
        return self._with_id(author_id(name_or_id))

    def spellings(self, name_or_id: str) -> list[int]:
        """The author, and any who may be the same person with their name written another way."""
        number = self.find(name_or_id)
        wanted = np.uint64(int(loose_id(name_or_id), 16))
        ids, order = self._tables.loose_ids, self._tables.loose_id_order
        if number is not None:
            wanted = ids[number]
        start = ids.searchsorted(wanted, sorter=order)
        return list(order[start : ids.searchsorted(wanted, side="right", sorter=order)].tolist())

    def require(self, name_or_id: str, field: str) -> int:
        number = self.find(name_or_id)
        if number is None:
            raise self._not_found(name_or_id, field)
        return number

    def require_all(self, names_or_ids: Sequence[str], field: str) -> list[int]:
        """The error is about the first unknown one, and names the others."""
        numbers = list(map(self.find, names_or_ids))
        if unknown := [i for i, number in enumerate(numbers) if number is None]:
            first, *others = (names_or_ids[i] for i in unknown)
            raise self._not_found(first, f"{field}[{unknown[0]}]", others)
        return [number for number in numbers if number is not None]

    def count_with(self, min_documents: int) -> int:
        """How many authors have that many documents. They are the first in the index."""
        return int(np.count_nonzero(self._tables.document_counts >= min_documents))

    def search(self, query: str, min_documents: int = 0) -> Ints:
        """The authors whose names hold every word of the query, most documents first."""
        keys = self._tables.search_keys
        found = np.arange(self.count_with(min_documents))
        for word in filter(None, set(_WORD_BREAK.split(search_key(query)))):
            if not len(found):
                break
            places = _occurrences(word.encode(), keys.data[: keys.starts[found[-1] + 1]])
            authors = keys.starts.searchsorted(places, side="right") - 1
            found = found[np.isin(found, authors, kind="table")]
        return found

    def near_matches(self, name: str) -> list[str]:
        """The names that this could be a misspelling, a reordering or a part of, closest first."""
        key = search_key(name[:200])
        scores = {
            number: _similarity(key, self._tables.search_keys[number])
            for number in self._sharing_bigrams(key)
        }
        closest = sorted(scores, key=lambda number: (-scores[number], number))[:_SUGGESTIONS]
        cutoff = max(_MIN_SIMILARITY, scores[closest[0]] - _SIMILARITY_MARGIN)
        return [self._tables.names[n] for n in closest if scores[n] >= cutoff]

    def _not_found(self, name: str, field: str, others: Sequence[str] = ()) -> NotFound:
        rest = ", ".join(map(quoted, others[:_MAX_LISTED]))
        if len(others) > _MAX_LISTED:
            rest += f" and {len(others) - _MAX_LISTED:,} more"
        return NotFound(
            f"The model has no author {quoted(name)}{rest and f' (nor {rest})'}.",
            field=field,
            suggestions=self.near_matches(name),
        )

    def _with_id(self, hexadecimal: str) -> int | None:
        ids, order = self._tables.ids, self._tables.id_order
        wanted = int(hexadecimal, 16)
        place = ids.searchsorted(np.uint64(wanted), sorter=order)
        if place < len(ids) and ids.item(number := order.item(place)) == wanted:
            return int(number)
        return None

    def _sharing_bigrams(self, key: str) -> Iterable[int]:
        keys = self._tables.search_keys
        wanted = np.zeros(1 << 16, np.uint8)
        pairs = _bigrams(np.frombuffer(f" {key} ".encode(), np.uint8))
        wanted[pairs] = 1
        shared = np.add.reduceat(wanted[_bigrams(keys.data)], keys.starts[:-1], dtype=np.uint8)
        return map(int, largest(shared / (np.diff(keys.starts) + len(pairs)), _SHORTLIST))


def _bigrams(text: Ints) -> Ints:
    pairs: Ints = text[:-1].astype(np.uint16) << 8 | text[1:]
    return pairs


def _occurrences(word: bytes, text: Ints) -> Ints:
    places: Ints = np.flatnonzero(text[: max(len(text) - len(word) + 1, 0)] == word[0])
    for offset, byte in enumerate(word):
        if not len(places):
            break
        places = places[text[places + offset] == byte]
    return places


def _similarity(one: str, other: str) -> float:
    one, other = (_WORD_BREAK.sub(" ", key).strip() for key in (one, other))
    return max(
        fuzz.ratio(one, other),
        0.98 * fuzz.token_sort_ratio(one, other),
        0.8 * fuzz.token_set_ratio(one, other),
    )
