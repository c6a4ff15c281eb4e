"""Each language's tokenizer rules, in a form that a bundle can carry."""

import re
from collections.abc import Sequence
from typing import Self

import spacy
import spacy.tokenizer
from spacy.symbols import ORTH

from topicserve_core.errors import InvalidInput, quoted
from topicserve_core.record import Record

# spaCy's name for each pattern, and the method of the pattern that it calls.
HOOKS = {
    "prefix_search": "search",
    "suffix_search": "search",
    "infix_finditer": "finditer",
    "token_match": "match",
    "url_match": "match",
}
# spaCy tries every rule at every character. These lookaheads pass over the places where none of
# the language's rules can start, which halves the cost of a new chunk and changes no token.
_LOOKAHEADS = {
    "en": {
        "suffix_search": r"[^0-9A-Za-z]|(?<=[0-9])[A-Za-z]",
        "infix_finditer": r"[^0-9A-Za-z]",
        "url_match": r"[^.]*\.\S\S",
    }
}

# Plain words, perhaps hyphenated and before one mark, which spaCy would cut at each mark unless one
# of the two groups is a special case. They are half of all new chunks.
_PLAIN_CHUNKS = {"en": r"(?:[A-Za-z]++-)*+(([A-Za-z]++)(?:[,;:]|(?<=[a-z])\.)?)"}

_BIGRAM_LANGUAGES = ("zh", "ja")
_HAN_AND_KANA = "々\u3041-\u3096\u30a1-\u30faー\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"
# Thai, Lao, Tibetan, Burmese and Khmer.
_OTHER_UNSPACED = "\u0e01-\u0fda\u1000-\u109f\u1780-\u17ff"
_NEED_A_SEGMENTER = {"ko": "Korean", "th": "Thai", "vi": "Vietnamese"}
_SEGMENT_IT = "Put spaces between its words, and give --language xx."
_CHECKED_TEXTS = 500
_MAX_UNSEGMENTED = 0.2


class TokenizerRules(Record):
    """All that defines a tokenizer, so that upgrading spaCy cannot change a model's words."""

    language: str
    # Regular expressions, each with its flags.
    patterns: dict[str, tuple[str, int]]
    special_cases: dict[str, list[str]]
    # Longer chunks are cut into pieces, since spaCy's time is quadratic in punctuation.
    max_chunk_length: int = 64
    # A character class. A run of these characters becomes its overlapping pairs.
    bigram_characters: str = ""
    # Chunks that need no call to spaCy. The default matches none.
    plain_chunk: str = "(?!)"

    @classmethod
    def of_language(cls, language: str) -> Self:
        language = re.split("[-_]", language.lower())[0]  # pt-BR is pt.
        if name := _NEED_A_SEGMENTER.get(language):
            raise InvalidInput(
                f"--language {language}: {name} needs an outside word segmenter, which a model "
                f"cannot carry. {_SEGMENT_IT}",
                field="language",
            )
        bigrams = language in _BIGRAM_LANGUAGES
        try:
            tokenizer = spacy.blank("xx" if bigrams else language).tokenizer
        except (ImportError, AttributeError):
            tokenizer = None
        if not isinstance(tokenizer, spacy.tokenizer.Tokenizer):
            raise InvalidInput(
                f"spaCy has no rule-based tokenizer for the language {quoted(language)}. "
                "Give --language a code such as en, de, ru or zh, or xx for any with spaces.",
                field="language",
            )
        patterns = {
            hook: (method.__self__.pattern, method.__self__.flags)
            for hook in HOOKS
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
        return cls(
            language=language,
            patterns=patterns,
            special_cases=special_cases,
            bigram_characters=_HAN_AND_KANA if bigrams else "",
            plain_chunk=_PLAIN_CHUNKS.get(language, "(?!)"),
        )

    def check_segments(self, texts: Sequence[str]) -> None:
        """Refuse a corpus in which whole sentences would become words."""
        sample = [text[:2_000] for text in texts[:: len(texts) // _CHECKED_TEXTS + 1] if text]
        scripts = {_OTHER_UNSPACED: _SEGMENT_IT}
        if not self.bigram_characters:
            scripts[_HAN_AND_KANA] = "Give --language zh for Chinese, or ja for Japanese."
        for characters, advice in scripts.items():
            # A segmented word is seldom this long, and a clause is seldom shorter.
            clauses = re.compile(f"[{characters}]{{{7 if characters == _HAN_AND_KANA else 15},}}")
            found = [t for t in sample if 3 * sum(map(len, clauses.findall(t))) > len(t)]
            if len(found) > _MAX_UNSEGMENTED * len(sample):
                raise InvalidInput(
                    f"--language {self.language} splits words at spaces, but "
                    f"{len(found) / len(sample):.0%} of the documents are written without them, "
                    f"such as {quoted(found[0][:20])}. {advice}",
                    field="language",
                )
