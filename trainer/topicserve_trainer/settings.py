"""What the user chooses when training. Each part of a model owns its finer settings."""

from typing import Annotated, Literal

from pydantic import Field

from topicserve_core.record import Record

Kind = Literal["fantom", "s2vntm"]
Backbone = Literal["dvae"]
Preset = Literal["default", "paper"]


class TrainSettings(Record):
    """Saved in the manifest, and used again by every fine-tune. None means "choose for me"."""

    kind: Kind = "fantom"
    backbone: Backbone = "dvae"
    preset: Preset = "default"
    # All topics, and how many of them have no label or seeds.
    topics: Annotated[int, Field(ge=2, le=2_000)] | None = None
    unlabelled_topics: Annotated[int, Field(ge=0, le=2_000)] | None = None
    ignore_labels: bool = False
    language: str = "en"
    epochs: Annotated[int, Field(ge=1)] | None = None
    learning_rate: Annotated[float, Field(gt=0, lt=1e30)] | None = None
    random_seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    keep_documents: bool = True
