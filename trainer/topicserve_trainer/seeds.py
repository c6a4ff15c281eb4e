"""Reads a seeds file: YAML or JSON that maps each topic's name to its keywords."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from topicserve_core.corpus import clean_name, clean_names
from topicserve_core.errors import InvalidInput, near_matches, quoted
from topicserve_core.manifest import Topic

_EXAMPLE = "Sports: [football, world cup]"
_QUOTE = "Put quotes around a keyword or name that starts with a symbol or holds a colon."
_FIELDS = ("keywords", "banned")


class _Mistake(Exception):
    def __init__(self, node: yaml.Node, message: str, suggestions: list[str] | None = None) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {message}")
        self.suggestions = suggestions or []


def read_seeds(path: Path) -> list[Topic]:
    """One topic for each group, in the file's order. Each is also a label of that name."""
    try:
        # Bare nodes keep `no`, `404` and `3.10` as text, and show a name that is given twice.
        root = yaml.compose(path.read_text(encoding="utf-8-sig"), yaml.BaseLoader)
        if not isinstance(root, yaml.MappingNode) or not root.value:
            raise InvalidInput(f"{path} names no topics. Each line should be like `{_EXAMPLE}`.")
        return [_topic(name, key, value) for name, key, value in _entries(root)]
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InvalidInput(f"{path}, line {line}: not YAML ({error.problem}). {_QUOTE}") from None
    except _Mistake as error:
        raise InvalidInput(f"{path}, {error}", suggestions=error.suggestions) from None


def _entries(mapping: yaml.MappingNode) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    seen = set()
    for key, value in mapping.value:
        name = clean_name(key.value) if isinstance(key, yaml.ScalarNode) else ""
        if not name:
            raise _Mistake(key, f"expected a name before the colon, as in `{_EXAMPLE}`.")
        if name in seen:
            raise _Mistake(key, f"{quoted(name)} is given twice. Join its keywords in one list.")
        seen.add(name)
        yield name, key, value


def _topic(name: str, key: yaml.Node, value: yaml.Node) -> Topic:
    lists = dict.fromkeys(_FIELDS, tuple[str, ...]())
    fields = _entries(value) if isinstance(value, yaml.MappingNode) else [("keywords", key, value)]
    for field, field_key, words in fields:
        if field not in _FIELDS:
            message = f"{quoted(name)} can have `keywords` and `banned`, but not {quoted(field)}."
            raise _Mistake(field_key, message, near_matches(field, _FIELDS))
        lists[field] = _keywords(name, words)
    keywords, banned = lists.values()
    if not keywords:
        raise _Mistake(key, f"{quoted(name)} has no keywords. List some, as in `{_EXAMPLE}`.")
    for word in banned:
        if word.lower() in map(str.lower, keywords):
            raise _Mistake(key, f"{quoted(name)} both has and bans {quoted(word)}. Remove one.")
    return Topic(name=name, label=name, keywords=keywords, banned_keywords=banned)


def _keywords(name: str, node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.ScalarNode):
        return clean_names(node.value.split(","))
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        # YAML reads `- #tag` as an empty item and a comment.
        if not isinstance(item, yaml.ScalarNode) or not item.value.strip():
            raise _Mistake(item, f"a keyword of {quoted(name)} is empty or nested. {_QUOTE}")
    return clean_names(item.value for item in node.value)
