"""Splits cells that hold several authors, where a comma may also stand inside `Last, First`."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Literal

from topicserve_core.errors import quoted

_SEPARATORS = re.compile(r"(?<!&amp)[;；，、|\n]|(?<=[\u4e00-\u9fff]),(?=[\u4e00-\u9fff])")
_AND = re.compile(r"(?:^|\s)(?:and|AND|und|&)\s")
_ET_AL = re.compile(r"[,;]?(?<!\s)\s+(?:et al\.?|and others)$")
_NOBODY = re.compile(r"\[(?:anonymous|no author.*)\]|no authors listed|n/a", re.IGNORECASE)
_SUFFIX = re.compile(r"(?:[JS]r|II|III|IV|2nd|3rd|Ph\.?D|Esq|Inc|Ltd|LLC)\.?")
_ORGANISATION = re.compile(
    r"\b(?:of|for|on|universit\w+|institute?s?|department|ministry|cent(?:er|re)s?|agency|council"
    r"|administration|association|committee|consortium|society|group|team|organi[sz]ation)\b",
    re.IGNORECASE,
)

# What the commas of a run of text are: between people, or inside one name.
_Style = Literal["list", "inverted"]


def author_splitter(column: str, cells: Collection[str]) -> Callable[[str], list[str]]:
    """Where a cell alone is unclear, the column's other cells show how it writes names."""
    votes: Counter[str | None] = Counter()
    for cell in cells:
        separated = _SEPARATORS.search(cell)
        for parts in _name_runs(cell):
            if len(parts) == 2 and separated:
                votes[_plain_style(parts) or "inverted"] += 1
            elif len(parts) == 1 and "," in parts[0]:
                votes["inverted"] += 1
            elif len(parts) == 1 and not _ORGANISATION.search(parts[0]):
                votes["one word" if _is_one_word(parts[0]) else "list"] += 1
            elif len(parts) % 2 and all(map(_is_one_word, parts)):
                votes["one word"] += len(parts)
            else:
                votes[_plain_style(parts)] += 1
    usual: _Style | None = None
    if votes["list"] != votes["inverted"]:
        usual = "list" if votes["list"] > votes["inverted"] else "inverted"
    # Among names like `Alice` and `Bob`, `Alice, Bob` is no longer plainly one person.
    one_word_names = votes["one word"] > votes["inverted"] + votes["list"]
    # PubMed closes `Smith J, Doe A.` with a full stop. In `Smith J., Doe A.` it is the name's.
    closing_stop = sum(
        bool(re.search(r" [A-Z]+,", cell)) - bool(re.search(r"[A-Z]\.[,;]", cell)) for cell in cells
    )

    def split(cell: str) -> list[str]:
        names: list[str] = []
        for parts in _name_runs(cell):
            style = _plain_style(parts)
            if style == "inverted" and one_word_names and all(map(_is_one_word, parts)):
                style = None
            elif style is None and (len(parts) == 2 or usual == "inverted"):
                style = usual or ("inverted" if _is_one_word(parts[1]) else None)
            if style is None:
                raise ValueError(
                    f"has {quoted(cell)}, where a comma could stand between two people or inside "
                    "one name. Give --author-separator , or --author-separator ';'"
                )
            pairs = (", ".join(parts[i : i + 2]) for i in range(0, len(parts), 2))
            names += parts if style == "list" else pairs
        last = names[-1] if names else ","
        if "," not in last and (closing_stop > 0 or re.search(r" [A-Z]{2,3}\.$", last)):
            names[-1] = last.removesuffix(".")
        return [name for name in names if not _NOBODY.fullmatch(name)]

    return split


def _name_runs(cell: str) -> Iterator[list[str]]:
    """The text between separators that leave no doubt, each run split at its commas."""
    pieces = _SEPARATORS.split(_ET_AL.sub("", cell))
    capitals = cell.isupper()
    for piece in pieces:
        phrases = piece.split(",")
        if _ORGANISATION.search(phrases[0]) and not any(map(_has_initials, phrases[1:])):
            yield [piece.strip()]
            continue
        marked = ",".join(p if _ORGANISATION.search(p) else _AND.sub(";", p) for p in phrases)
        for run in marked.split(";"):
            parts: list[list[str]] = []
            for part in filter(None, map(str.strip, run.split(","))):
                # `J. R.` and `Jr.` are nobody on their own.
                if parts and (_SUFFIX.fullmatch(part) or _are_initials(part, capitals)):
                    parts[-1].append(part)
                else:
                    parts.append([part])
            if parts:
                yield list(map(", ".join, parts))


def _plain_style(parts: list[str]) -> _Style | None:
    """The style, if these parts leave no doubt."""
    if len(parts) % 2 or _has_initials(parts[0]):
        return "list"
    if all(" " not in part and (part.islower() or "@" in part) for part in parts):  # User names.
        return "list"
    single = list(map(_is_one_word, parts))
    if len(parts) == 2:
        return "inverted" if single[0] else None
    return "list" if 4 * sum(single) <= len(parts) else None


def _is_one_word(name: str) -> bool:
    """Particles, as in `van der Berg`, do not count."""
    name = name.partition(",")[0]
    return " " not in name or sum(not word.islower() for word in name.split()) == 1


def _has_initials(name: str) -> bool:
    words, capitals = name.split(), name.isupper()
    return len(words) > 1 and any(_are_initials(word, capitals) for word in words)


def _are_initials(text: str, capitals: bool) -> bool:
    """`J`, `J.-P.` and `JRR` are. Where all is in capitals, `LEE` is not."""
    longest = 1 if capitals else 4
    return text.isupper() and all(len(run) <= longest for run in re.split(r"[\s.-]+", text))
