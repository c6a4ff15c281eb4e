"""Makes training settings of what a user typed, on the command line or in Python."""

from os import PathLike, fspath
from typing import Any

from pydantic import ValidationError

from topicserve_core.errors import InvalidInput
from topicserve_trainer.config.settings import Kind, TrainSettings

FLAGS = {*TrainSettings.model_fields, "model", "keep_no_documents"} - {"kind", "keep_documents"}


def settings_of_flags(
    *, seeded: bool, model: Kind | None = None, keep_no_documents: bool = False, **flags: Any
) -> TrainSettings:
    given = {k: fspath(v) if isinstance(v, PathLike) else v for k, v in flags.items()}
    given = {name: value for name, value in given.items() if value is not None}
    kind = model or ("s2vntm" if seeded else "fantom")
    try:
        return TrainSettings(kind=kind, keep_documents=not keep_no_documents, **given)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("kind", "model").replace("_", "-")
        raise InvalidInput(f"--{flag} {problem['input']}: {problem['msg']}.") from None
