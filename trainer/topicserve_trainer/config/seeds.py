"""Reads a seeds file: YAML or JSON that maps each topic's name to its keywords."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from topicserve_core.corpus import clean_names
from topicserve_core.errors import InvalidInput, near_matches, quoted
from topicserve_core.manifest import Topic
from topicserve_trainer.config.yaml_file import QUOTE_ADVICE, YamlError, entries, text_of, yaml_file

_EXAMPLE = "Sports: [football, world cup]"
_FIELDS = ("keywords", "banned")
_SEPARATOR = re.compile("[,;\n\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]")


def read_seeds(path: Path) -> list[Topic]:
    """One topic for each group, in the file's order. Each is also a label of that name."""
    with yaml_file(path) as root:
        if not isinstance(root, yaml.MappingNode) or not root.value:
            raise InvalidInput(f"{path} names no topics. Each line should be like `{_EXAMPLE}`.")
        return [_topic(name, key, value) for name, key, value in entries(root)]


def seeds_of(groups: Mapping[str, Any]) -> list[Topic]:
    """The same, from what such a file would hold."""
    root = yaml.compose(json.dumps(dict(groups), default=list), yaml.BaseLoader)
    if not isinstance(root, yaml.MappingNode) or not root.value:
        raise InvalidInput("seeds names no topics.")
    try:
        return [_topic(name, key, value) for name, key, value in entries(root)]
    except YamlError as error:
        raise InvalidInput(f"seeds: {error}", suggestions=error.suggestions) from None


def _topic(name: str, key: yaml.Node, value: yaml.Node) -> Topic:
    lists = dict.fromkeys(_FIELDS, tuple[str, ...]())
    fields = entries(value) if isinstance(value, yaml.MappingNode) else [("keywords", key, value)]
    for field, field_key, words in fields:
        if field not in _FIELDS:
            message = f"{quoted(name)} can have `keywords` and `banned`, but not {quoted(field)}."
            raise YamlError(field_key, message, near_matches(field, _FIELDS))
        lists[field] = _keywords(name, words)
    keywords, banned = lists.values()
    if not keywords:
        raise YamlError(key, f"{quoted(name)} has no keywords. List some, as in `{_EXAMPLE}`.")
    for word in banned:
        if word.lower() in map(str.lower, keywords):
            raise YamlError(key, f"{quoted(name)} both has and bans {quoted(word)}. Remove one.")
    return Topic(name=name, label=name, keywords=keywords, banned_keywords=banned)


def _keywords(name: str, node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.ScalarNode):
        return clean_names(_SEPARATOR.split(text_of(node)))
    keywords: list[str] = []
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        # YAML reads `- #tag` as an empty item and a comment.
        if not isinstance(item, yaml.ScalarNode) or not item.value.strip():
            raise YamlError(item, f"a keyword of {quoted(name)} is empty or nested. {QUOTE_ADVICE}")
        # Quotes keep a keyword whole.
        keywords += [text_of(item)] if item.style else _SEPARATOR.split(text_of(item))
    return clean_names(keywords)
