"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from topicserve_core.corpus import ReadOptions

DEFAULT_STORE = "models"
DEFAULT_READING = ReadOptions()

POSITIVE = Parameter(validator=validators.Number(gte=1))
Count = Annotated[int, POSITIVE]
Share = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))]
ModelArgument = Annotated[str, Parameter(help="news (the live version), news@3 or news@candidate.")]
Corpus = Annotated[list[Path], Parameter(required=True)]
Reading = Annotated[
    ReadOptions, Parameter(name="*", show_default=False, group="Reading the corpus")
]
StoreOption = Annotated[
    str, Parameter(env_var="TOPICSERVE_STORE", help="The model store: a folder, or a bucket's URL.")
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"],
    Parameter(
        env_var="TOPICSERVE_DEVICE",
        help="auto means CUDA when there is one. cuda fails rather than fall back to the CPU.",
    ),
]
