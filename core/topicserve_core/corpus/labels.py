"""Splits cells that hold several labels. A comma may also be part of one label."""

import re
from collections import Counter
from collections.abc import Callable, Collection

from topicserve_core.corpus.columns import fold
from topicserve_core.errors import quoted

# The semicolon of R&amp;D separates nothing.
_SEPARATORS = re.compile(r"(?<!&amp)(?<!&gt)(?<!&lt)[;；|\n]")
_COMMAS = re.compile("[,，、]")


def label_splitter(column: str, cells: Collection[str]) -> Callable[[str], list[str]]:
    """Infers from the column's name and its distinct cells what a comma means there."""
    lists = [[part.strip() for part in _COMMAS.split(cell)] for cell in cells]
    if any(map(_SEPARATORS.search, cells)) or all(len(parts) == 1 for parts in lists):
        return _SEPARATORS.split
    # Items of a list recur in other cells. The halves of one label do not.
    seen = Counter(part for parts in lists for part in set(parts))
    recurring = [[seen[part] > 1 for part in parts] for parts in lists if len(parts) > 1]
    mostly_lists = 2 * sum(map(all, recurring)) >= len(recurring)
    plural = column.strip(" )").lower().endswith("s") and fold(column) != fold("class")
    if fold(column) in ("tag", "keyword") or (plural and mostly_lists):
        return _COMMAS.split
    if not plural and not mostly_lists:
        return _SEPARATORS.split

    def refuse(cell: str) -> list[str]:
        if _COMMAS.search(cell):
            raise ValueError(
                f"has {quoted(cell)}, which could be one label or several. "
                "Give --label-separator none, or --label-separator ,"
            )
        return [cell]

    return refuse
