"""What the user chooses when training. Hyperparameters are in each model's presets.py."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from topicserve_core.errors import InvalidInput
from topicserve_core.record import Record

DEFAULT_SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

Kind = Literal["fantom", "s2vntm"]
Backbone = Literal["dvae", "etm", "ctm", "ecrtm", "scholar"]
Preset = Literal["default", "paper"]
Temperature = Literal["fixed", "learned", "per-topic"]


class TrainSettings(Record):
    """Saved in the manifest, and used again by every fine-tune. None means "choose for me"."""

    kind: Kind = "fantom"
    backbone: Backbone = "dvae"
    preset: Preset = "default"
    # The path of a GloVe-format file for ETM and ECRTM. Only the first training reads it.
    embeddings: str | None = None
    # CTM's: a name on Hugging Face, or a folder. A fine-tune uses the bundle's copy.
    sentence_encoder: str | None = None
    # All topics, and how many of them have no label or seeds.
    topics: Annotated[int, Field(ge=2, le=2_000)] | None = None
    unlabelled_topics: Annotated[int, Field(ge=0, le=2_000)] | None = None
    ignore_labels: bool = False
    language: str = "en"
    epochs: Annotated[int, Field(ge=1)] | None = None
    learning_rate: Annotated[float, Field(gt=0, lt=1e30)] | None = None
    random_seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    keep_documents: bool = True
    # S2vNTM only.
    temperature: Temperature = "fixed"

    @property
    def reads_sentences(self) -> bool:
        return self.kind == "fantom" and self.backbone == "ctm"

    @model_validator(mode="after")
    def _check_backbone_options(self) -> Self:
        if self.embeddings and (self.kind != "fantom" or self.backbone not in ("etm", "ecrtm")):
            raise InvalidInput("--embeddings needs --backbone etm or ecrtm.", field="embeddings")
        if self.sentence_encoder and not self.reads_sentences:
            raise InvalidInput("--sentence-encoder needs --backbone ctm.", field="sentence_encoder")
        return self
