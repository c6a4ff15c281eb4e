"""Which columns hold the id, the text, the labels and the authors."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from topicserve_core.corpus.limits import MAX_COLUMNS
from topicserve_core.corpus.options import NONE, ReadOptions
from topicserve_core.corpus.source import Row, Source
from topicserve_core.errors import InvalidInput, near_matches, quoted

_LISTED_COLUMNS = 30


def fold(name: str) -> str:
    """`Author/s`, `authors` and ` AUTHOR ` are one name."""
    return _fold(name[:200])


@lru_cache(maxsize=2 * MAX_COLUMNS)
def _fold(name: str) -> str:
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())
    return re.sub("ies$", "y", letters).removesuffix("s")


def _usual(names: str, qualified: str = "") -> list[str]:
    """The names, and then those of `qualified` as in `Ticket ID` or `review_text`."""
    kinds = (
        "document doc article paper ticket issue case incident complaint post review tweet "
        "message email news story comment feedback record item"
    )
    longer = [kind + name for name in qualified.split() for kind in kinds.split()]
    return [fold(name) for name in [*names.split(), *longer]]


# The best name comes first.
_ID = _usual("id uid uuid key lensid utuniquewosid ut eid pui pmid arxivid", "key id")
_ID += _usual("ticketnumber casenumber doi")
_TITLE = _usual("title headline", "title subject headline")
_TITLE += _usual("subject shortdescription summary ti")
_TITLE += _usual("titel betreff titre titulo заголовок 标题 タイトル")
_BODY = _usual(
    "text abstract abstractnote fulltext body selftext content description message",
    "text abstract body content description",
)
_BODY += _usual(
    "summary review comment tweet feedback question utterance sentence document ab "
    "consumercomplaintnarrative narrative transcript "
    "texte texto inhalt beschreibung nachricht текст 正文 内容 摘要 本文"
)
_LABELS = _usual("labeltext labelname label categoryname category class topic queue intent tag")
_LABELS += _usual("classindex sectionname section")
_LABELS += _usual("kategorie categorie categoria категория 类别 标签 カテゴリ", "label category")
_AUTHORS = _usual(
    "author authorname authorfullname authorship byline writer creator af au "
    "autor autoren autores auteur автор авторы 作者 著者"
)


class Columns(NamedTuple):
    """Names as the file spells them."""

    id: tuple[str, ...]
    text: tuple[str, ...]
    labels: tuple[str, ...]
    authors: tuple[str, ...]

    def spelled_as(self, names: Collection[str]) -> "Columns":
        """For one row of JSON, which may lack a field or spell it another way."""
        return Columns(*(tuple(n for c in role for n in _find(c, names)[:1]) for role in self))


def guess_columns(names: Collection[str], options: ReadOptions) -> Columns:
    """A flag's columns if it is given, and otherwise the best usual names. Nothing is checked."""
    flags = _flags(options)
    given = [tuple(n for c in flag for n in _find(c, names)[:1]) for flag in flags.values()]
    free = {fold(n): n for n in reversed(list(names)) if not any(n in role for role in given)}

    def take(usual: list[str]) -> tuple[str, ...]:
        return next(((free.pop(name),) for name in usual if name in free), ())

    body = take(_BODY)
    found = take(_ID), take(_TITLE) + body, take(_LABELS), take(_AUTHORS)
    roles = zip(flags.values(), given, found, strict=True)
    return Columns(*(named if flag else usual for flag, named, usual in roles))


def choose_columns(shapes: Collection[Sequence[str]], source: Source) -> Columns:
    """`shapes` has the names of each kind of row. An unclear choice is an error."""
    names = list(dict.fromkeys(name for shape in shapes for name in shape))
    columns = guess_columns(names, source.options)
    for (flag, asked), chosen in zip(_flags(source.options).items(), columns, strict=True):
        for name in asked:
            if not _find(name, names) and (name.lower() != NONE or flag == "--text-column"):
                raise InvalidInput(
                    f"{source.name} has no column {quoted(name)} for {flag} {_found(names)}.",
                    suggestions=near_matches(name, names),
                )
        for name in () if asked else chosen:
            for shape in shapes:
                if len(alike := [n for n in shape if fold(n) == fold(name)]) > 1:
                    both = " and ".join(map(quoted, alike))
                    raise InvalidInput(f"{source.name} has both {both}. Choose with {flag}.")
    if not columns.text:
        raise no_text_column(source, names)
    return columns


def no_text_column(source: Source, names: Sequence[str], advice: str = "") -> InvalidInput:
    asked = " or ".join(map(quoted, source.options.text_column))
    return InvalidInput(
        f"{source.name} has no {f'column {asked}' if asked else 'text column'} {_found(names)}. "
        f"Choose one with --text-column.{advice}",
        suggestions=[m for name in source.options.text_column for m in near_matches(name, names)],
    )


def describe(columns: Columns, names: Iterable[str], options: ReadOptions) -> str:
    """The choice, and the usual names that it passed over."""
    parts = [
        f"{role} from {' + '.join(map(quoted, chosen))}" if chosen else f"no {role}"
        for role, chosen, asked in zip(
            ("ids", "text", "labels", "authors"), columns, _flags(options).values(), strict=True
        )
        if chosen or not asked
    ]
    used = {fold(name) for role in columns for name in role}
    alternatives = {
        flag: [quoted(name) for name in names if fold(name) in usual and fold(name) not in used]
        for (flag, asked), usual in zip(
            _flags(options).items(), ([], _BODY, _LABELS, _AUTHORS), strict=True
        )
        if not asked
    }
    passed = [f"{', '.join(found)} (see {flag})" for flag, found in alternatives.items() if found]
    return "; ".join(parts) + (f". Not used: {'; '.join(passed)}." if passed else ".")


def missed_body(columns: Columns, rows: Sequence[Row], options: ReadOptions) -> str | None:
    """When only a title was found: an unused column with over twice its words."""
    if options.text_column or any(fold(name) in _BODY for name in columns.text):
        return None
    words: Counter[str] = Counter()
    for row in rows:
        words.update({name: len(cell.split()) for name, cell in row.items() if type(cell) is str})
    threshold = 2 * sum(words[name] for name in columns.text)
    unused = (name for name, count in words.most_common() if count > threshold)
    return next((name for name in unused if not any(name in role for role in columns)), None)


def _flags(options: ReadOptions) -> dict[str, tuple[str, ...]]:
    return {
        "--id-column": (options.id_column,) if options.id_column else (),
        "--text-column": options.text_column,
        "--label-column": options.label_column,
        "--author-column": options.author_column,
    }


def _find(name: str, names: Collection[str]) -> list[str]:
    return [name] if name in names else [n for n in names if fold(n) == fold(name) != ""]


def _found(names: Sequence[str]) -> str:
    shown = [name if len(name) <= 40 else name[:40] + "…" for name in names if name]
    more = ["…"] if len(shown) > _LISTED_COLUMNS else []
    return f"(found: {' '.join(', '.join(shown[:_LISTED_COLUMNS] + more).split()) or 'nothing'})"
