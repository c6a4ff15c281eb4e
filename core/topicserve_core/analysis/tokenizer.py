"""Splits chunks into words with spaCy."""

import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from itertools import chain, compress
from operator import not_
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import spacy
import spacy.tokenizer
from spacy.symbols import ORTH
from spacy.vocab import Vocab

from topicserve_core.analysis.rules import HOOKS, TokenizerRules

# Marks that cannot be seen are dropped, and typographic apostrophes made plain.
_PLAIN = str.maketrans({"’": "'"} | dict.fromkeys("\u00ad\u200b\u2060\ufeff"))
# spaCy's memory grows with the text of a call.
_PIECES_PER_CALL = 256
# Normalising takes quadratic time in a run of combining marks.
_NORMALISED_AT_ONCE = 1_024
_LETTERS_OR_MARK = re.compile("[a-z]+|.").findall


class Tokenizer:
    """Safe to share between threads."""

    def __init__(self, rules: TokenizerRules) -> None:
        self.rules = rules
        # A spaCy tokenizer serves one thread at a time. With a lock in place of this pool, a slow
        # text in one thread would stall a server's event loop.
        self._idle = [_spacy_tokenizer(rules)]
        self._is_plain = re.compile(rules.plain_chunk).fullmatch

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.rules,)

    def words(self, text: str) -> list[str]:
        return [word for words in self.split(text.split()) for word in words]

    def split(self, chunks: Sequence[str]) -> list[list[str]]:
        """The words of each chunk."""
        if not (characters := self.rules.bigram_characters):
            return self._split_spaced(chunks)
        runs_and_rest = re.compile(f"([{characters}]+)|([^\\s{characters}]+)").findall
        parts = [runs_and_rest(_normalise(chunk)) for chunk in chunks]
        others = list({other for found in parts for _, other in found if other})
        words = dict(zip(others, self._split_by_rules(others), strict=True))
        return [
            [word for run, other in found for word in (_bigrams(run) if run else words[other])]
            for found in parts
        ]

    def _split_spaced(self, chunks: Sequence[str]) -> list[list[str]]:
        limit, is_usual = self.rules.max_chunk_length, self.rules.special_cases.keys().isdisjoint
        plain = [
            _LETTERS_OR_MARK(chunk.lower())
            if match and len(chunk) <= limit and is_usual(match.groups())
            else None
            for chunk, match in zip(chunks, map(self._is_plain, chunks), strict=True)
        ]
        rest = iter(self._split_by_rules(list(compress(chunks, map(not_, plain)))))
        return [words or next(rest) for words in plain]

    def _split_by_rules(self, chunks: Sequence[str]) -> list[list[str]]:
        pieces = list(map(self._pieces, chunks))
        distinct = list(dict.fromkeys(chain.from_iterable(pieces)))
        words: dict[str, list[str]] = {}
        for start in range(0, len(distinct), _PIECES_PER_CALL):
            some = distinct[start : start + _PIECES_PER_CALL]
            words.update(zip(some, self._words(some), strict=True))
        return [
            words[own[0]] if len(own) == 1 else [word for piece in own for word in words[piece]]
            for own in pieces
        ]

    def _pieces(self, chunk: str) -> list[str]:
        limit = self.rules.max_chunk_length
        if len(chunk) <= limit and chunk.isascii():
            return [chunk]
        parts = _normalise(chunk).split()
        return [part[i : i + limit] for part in parts for i in range(0, len(part), limit)]

    def _words(self, pieces: list[str]) -> list[list[str]]:
        try:
            tokenizer = self._idle.pop()
        except IndexError:
            tokenizer = _spacy_tokenizer(self.rules)
        # A line break is a token of its own, so no special case can match across two pieces.
        # Outside a memory zone, spaCy would keep every string that it has ever seen.
        with tokenizer.vocab.memory_zone():
            tokens = " ".join([token.text for token in tokenizer("\n".join(pieces))])
        self._idle.append(tokenizer)
        return [line.split() for line in tokens.lower().split("\n")]


def _spacy_tokenizer(rules: TokenizerRules) -> Any:
    patterns = {hook: re.compile(*pattern) for hook, pattern in rules.patterns.items()}
    hooks = {hook: getattr(pattern, HOOKS[hook]) for hook, pattern in patterns.items()}
    if suffixes := patterns.get("suffix_search"):
        hooks["suffix_search"] = _tail_search(suffixes)
    special_cases = {
        chunk: [{ORTH: token} for token in tokens]
        for chunk, tokens in (rules.special_cases | {"\n": ["\n"]}).items()
    }
    # A bare Vocab computes no lexical attributes, which are most of the cost of a new word.
    return spacy.tokenizer.Tokenizer(Vocab(), special_cases, **hooks)


def _tail_search(suffixes: re.Pattern[str]) -> Callable[[str], re.Match[str] | None]:
    """`suffixes.search`, from the first place where a suffix could start.

    spaCy searches the whole piece again for each mark that it strips, which is quadratic.
    """
    # In most languages only the rule for a run of dots has no longest match.
    bounded = suffixes.pattern.replace(r"|\.\.+$|", r"|\.\.$|")
    longest, search = _parser.parse(bounded, suffixes.flags).getwidth()[1], suffixes.search
    longest = min(longest, sys.maxsize)
    return lambda piece: search(piece, min(len(piece) - longest, len(piece.rstrip("."))))


def _normalise(chunk: str) -> str:
    if len(chunk) > (size := _NORMALISED_AT_ONCE):
        return "".join([_normalise(chunk[i : i + size]) for i in range(0, len(chunk), size)])
    return unicodedata.normalize("NFKC", chunk).translate(_PLAIN)


def _bigrams(run: str) -> list[str]:
    return [run[i : i + 2] for i in range(len(run) - 1)] or [run]
