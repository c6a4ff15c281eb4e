"""Splits chunks into words with spaCy, by rules that a bundle can carry."""

import re
import threading
import unicodedata
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import Any, Self

import spacy
import spacy.tokenizer
from spacy.symbols import ORTH
from spacy.vocab import Vocab

from topicserve_core.errors import InvalidInput, quoted
from topicserve_core.record import Record

# Marks that cannot be seen are dropped, and typographic apostrophes made plain.
_PLAIN = str.maketrans({"’": "'"} | dict.fromkeys("\u00ad\u200b\u2060\ufeff"))
_PIECES_PER_CALL = 2_000
# spaCy tries every rule at every character. These lookaheads pass over the places where none of
# the language's rules can start, which halves the cost of a new chunk and changes no token.
_LOOKAHEADS = {
    "en": {
        "suffix_search": r"[^0-9A-Za-z]|(?<=[0-9])[A-Za-z]",
        "infix_finditer": r"[^0-9A-Za-z]",
        "url_match": r"[^.]*\.\S\S",
    }
}


class TokenizerRules(Record):
    """All that defines a tokenizer, so that upgrading spaCy cannot change a model's words."""

    language: str
    # Regular expressions, each with its flags.
    patterns: dict[str, tuple[str, int]]
    special_cases: dict[str, list[str]]
    # Longer chunks are cut into pieces, since spaCy's time is quadratic in punctuation.
    max_chunk_length: int = 64

    @classmethod
    def of_language(cls, language: str) -> Self:
        try:
            tokenizer = spacy.blank(language).tokenizer
        except ImportError:
            tokenizer = None
        if not isinstance(tokenizer, spacy.tokenizer.Tokenizer):
            raise InvalidInput(
                f"spaCy has no rule-based tokenizer for the language {quoted(language)}. "
                "Give --language a code such as en, de or ru.",
                field="language",
            )
        patterns = {
            hook: (method.__self__.pattern, method.__self__.flags)
            for hook in _HOOKS
            if (method := getattr(tokenizer, hook))
        }
        for hook, ahead in _LOOKAHEADS.get(language, {}).items():
            pattern, flags = patterns[hook]
            patterns[hook] = f"(?={ahead})(?:{pattern.removeprefix('(?u)')})", flags
        special_cases = {
            chunk: [token[ORTH] for token in tokens]
            for chunk, tokens in tokenizer.rules.items()
            if chunk.split() == [chunk]
        }
        return cls(language=language, patterns=patterns, special_cases=special_cases)


# spaCy's name for each pattern, and the method of the pattern that it calls.
_HOOKS = {
    "prefix_search": "search",
    "suffix_search": "search",
    "infix_finditer": "finditer",
    "token_match": "match",
    "url_match": "match",
}


class Tokenizer:
    """Safe to share between threads."""

    def __init__(self, rules: TokenizerRules) -> None:
        self.rules = rules
        hooks: dict[str, Callable[..., Any]] = {
            hook: getattr(re.compile(pattern, flags), _HOOKS[hook])
            for hook, (pattern, flags) in rules.patterns.items()
        }
        special_cases = {
            chunk: [{ORTH: token} for token in tokens]
            for chunk, tokens in (rules.special_cases | {"\n": ["\n"]}).items()
        }
        # A bare Vocab computes no lexical attributes, which are most of the cost of a new word.
        self._vocab = Vocab()
        self._spacy: Any = spacy.tokenizer.Tokenizer(self._vocab, special_cases, **hooks)
        self._lock = threading.Lock()

    def words(self, text: str) -> list[str]:
        return [word for words in self.split(text.split()) for word in words]

    def split(self, chunks: Sequence[str]) -> list[list[str]]:
        """The words of each chunk."""
        pieces = list(map(self._pieces, chunks))
        flat = list(chain.from_iterable(pieces))
        words: list[list[str]] = []
        for start in range(0, len(flat), _PIECES_PER_CALL):
            words += self._words(flat[start : start + _PIECES_PER_CALL])
        each = iter(words)
        return [
            next(each) if len(own) == 1 else list(chain.from_iterable(islice(each, len(own))))
            for own in pieces
        ]

    def _pieces(self, chunk: str) -> list[str]:
        limit = self.rules.max_chunk_length
        if len(chunk) <= limit and chunk.isascii():
            return [chunk]
        parts = unicodedata.normalize("NFKC", chunk).translate(_PLAIN).split()
        return [part[i : i + limit] for part in parts for i in range(0, len(part), limit)]

    def _words(self, pieces: list[str]) -> list[list[str]]:
        # A line break is a token of its own, so no special case can match across two pieces.
        # Outside a memory zone, spaCy would keep every string that it has ever seen.
        with self._lock, self._vocab.memory_zone():
            tokens = " ".join([token.text for token in self._spacy("\n".join(pieces))])
        return [line.split() for line in tokens.lower().split("\n")]
