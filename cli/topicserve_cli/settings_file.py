"""--settings FILE: a command's flags, kept in YAML or JSON."""

from pathlib import Path

from cyclopts import App, Argument, ArgumentCollection, CoercionError, Token

from topicserve_core.errors import near_matches, quoted

_FLAG = "settings"
_FILE_FLAGS = ("seeds", "embeddings")


def apply_settings_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """A cyclopts config source. It fills only what the command line left unset."""
    flags = {
        name.removeprefix("--"): argument
        for argument in arguments
        for name in argument.names
        if name.startswith("--") and not argument.children
    }
    if _FLAG not in flags or not flags[_FLAG].tokens:
        return
    path = Path(flags.pop(_FLAG).tokens[-1].value)

    # Imported late: only the train extra has PyYAML.
    from yaml import MappingNode, ScalarNode, SequenceNode

    from topicserve_trainer.yaml_file import QUOTE_ADVICE, Mistake, entries, text_of, yaml_file

    with yaml_file(path) as root:
        if root and not isinstance(root, MappingNode):
            raise Mistake(root, "each line should be a flag and its value, like `topics: 20`.")
        for name, key, node in entries(root, _as_flag) if root else ():
            if name not in flags:
                message = f"`topicserve {commands[0]}` has no setting {quoted(name)}."
                raise Mistake(key, message, near_matches(name, flags))
            items = node.value if isinstance(node, SequenceNode) else [node]
            several = flags[name].token_count()[1]
            if not all(isinstance(i, ScalarNode) for i in items) or (items[1:] and not several):
                count = "a value, or a list of them" if several else "one value"
                raise Mistake(key, f"{quoted(name)} takes {count}. {QUOTE_ADVICE}")
            values = [text_of(i) for i in items if i.style or i.value not in ("", "null", "~")]
            if name in _FILE_FLAGS or (name == "store" and "://" not in "".join(values)):
                values = [str(path.parent / Path(value).expanduser()) for value in values]
            if values and not flags[name].tokens:
                try:
                    _set(flags[name], values, f"--{name}", str(path))
                except CoercionError:
                    choices = flags[name].get_choices() or ()
                    advice = f"Give one of {', '.join(choices)}" if choices else "See --help"
                    message = f"{quoted(name)} cannot be {quoted(values[0])}. {advice}."
                    raise Mistake(key, message, near_matches(values[0], choices)) from None


def _as_flag(name: str) -> str:
    return name.lower().lstrip("-").replace("_", "-").replace(" ", "-")


def _set(argument: Argument, values: list[str], flag: str, source: str) -> None:
    for index, value in enumerate(values):
        argument.append(Token(keyword=flag, value=value, source=source, index=index))
    argument.convert()
