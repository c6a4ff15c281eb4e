"""Reads a YAML or JSON file that people write, and says on which line a mistake is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from topicserve_core.corpus import clean_name
from topicserve_core.errors import InvalidInput, quoted

QUOTE_ADVICE = "Put quotes around a word or name that starts with a symbol or holds a colon."


class YamlError(Exception):
    """Raise it inside `yaml_file`, which adds the file's name."""

    def __init__(self, node: yaml.Node, message: str, suggestions: list[str] | None = None) -> None:
        super().__init__(message)
        self.line = node.start_mark.line + 1
        self.suggestions = suggestions or []


@contextmanager
def yaml_file(path: Path) -> Iterator[yaml.Node | None]:
    """The file's root, or None if it is empty.

    Bare nodes keep `no`, `404` and `3.10` as text, and show a name that is given twice.
    """
    try:
        # PyYAML refuses tabs, with which people indent, and the no-break spaces of pasted text.
        text = path.read_text(encoding="utf-8-sig").expandtabs(2).replace("\u00a0", " ")
        yield yaml.compose(text, yaml.BaseLoader)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"{error.problem}, {error.context}" if error.context else error.problem
        raise InvalidInput(f"{path}, line {line}: not YAML ({problem}). {QUOTE_ADVICE}") from None
    except YamlError as error:
        message = f"{path}, line {error.line}: {error}"
        raise InvalidInput(message, suggestions=error.suggestions) from None


def text_of(node: yaml.ScalarNode) -> str:
    """JSON escapes a character such as an emoji in two halves, which PyYAML leaves apart."""
    text: str = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def values_of(name: str, node: yaml.Node) -> list[str]:
    """A value, or the items of a list. A null is left out."""
    values = []
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if not isinstance(item, yaml.ScalarNode):
            raise YamlError(
                item, f"{quoted(name)} takes a value, or a list of them. {QUOTE_ADVICE}"
            )
        if item.style or item.value not in ("", "null", "~"):
            values.append(text_of(item))
    return values


def entries(
    mapping: yaml.MappingNode, spell: Callable[[str], str] = str
) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    """Each name as `spell` writes it, with the nodes of the name and of its value."""
    lines: dict[str, int] = {}
    for key, value in mapping.value:
        name = spell(clean_name(text_of(key))) if isinstance(key, yaml.ScalarNode) else ""
        if not name:
            raise YamlError(key, "expected a name before the colon.")
        if name in lines:
            raise YamlError(key, f"{quoted(name)} is given twice. Join it with line {lines[name]}.")
        lines[name] = key.start_mark.line + 1
        yield name, key, value
