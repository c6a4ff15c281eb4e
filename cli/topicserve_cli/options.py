"""Options that several commands share."""

from typing import Annotated, Literal

from cyclopts import Parameter

DEFAULT_STORE = "models"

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
