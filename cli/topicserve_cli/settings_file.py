"""--settings FILE: a command's flags, kept in YAML or JSON."""

from pathlib import Path

from cyclopts import App, ArgumentCollection, CoercionError, Token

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
    from yaml import MappingNode

    from topicserve_trainer.config.yaml_file import YamlError, entries, values_of, yaml_file

    with yaml_file(path) as root:
        if root is None:
            return
        if not isinstance(root, MappingNode):
            raise YamlError(root, "each line should be a flag and its value, like `topics: 20`.")
        for name, key, node in entries(root, _as_flag):
            if name not in flags:
                message = f"`topicserve {commands[0]}` has no setting {quoted(name)}."
                raise YamlError(key, message, near_matches(name, flags))
            argument, values = flags[name], values_of(name, node)
            _, takes_several = argument.token_count()
            if len(values) > 1 and not takes_several:
                raise YamlError(key, f"{quoted(name)} takes one value, not a list.")
            if argument.tokens or not values:
                continue
            if name in _FILE_FLAGS or (name == "store" and "://" not in values[0]):
                values = [str(path.parent / Path(values[0]).expanduser())]
            for index, value in enumerate(values):
                argument.append(
                    Token(keyword=f"--{name}", value=value, source=str(path), index=index)
                )
            try:
                argument.convert()
            except CoercionError:
                choices = argument.get_choices() or ()
                advice = f"Give one of {', '.join(choices)}" if choices else "See --help"
                message = f"{quoted(name)} cannot be {quoted(values[0])}. {advice}."
                raise YamlError(key, message, near_matches(values[0], choices)) from None


def _as_flag(name: str) -> str:
    return name.lower().lstrip("-").replace("_", "-").replace(" ", "-")
