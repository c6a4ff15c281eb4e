"""The settings of the two presets."""

from dataclasses import dataclass, replace

from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.vocabulary import TermSettings


@dataclass(frozen=True)
class Hyperparameters:
    terms: TermSettings
    # Between the terms and the vMF's mean. With none, the encoder is linear.
    hidden_units: tuple[int, ...]
    embedding_dimension: int
    temperature: float
    # β and γ of eq. 8.
    keyword_weight: float
    negative_weight: float
    # The rest are ours.
    # Without self-training, short texts save more in the KL term than they lose by ignoring topics.
    least_concentration: float
    # Each document's likelihood is divided by its length, so that long ones swamp nothing.
    per_word: bool
    # Topics are departures from the corpus's word frequencies, which embeddings cannot hold.
    background: bool
    seeded_start: bool
    self_training_weight: float
    label_weight: float


_DEFAULT = Hyperparameters(
    TermSettings(max_phrase_length=3, max_phrases=80_000, topic_phrases=True),
    hidden_units=(),
    embedding_dimension=100,
    temperature=15,
    keyword_weight=0.005,
    negative_weight=0.0005,
    least_concentration=0,
    per_word=True,
    background=True,
    seeded_start=True,
    self_training_weight=4,
    label_weight=4,
)
# Appendices C and E. The paper gives neither β nor γ.
_PAPER = Hyperparameters(
    TermSettings(
        min_documents=16,
        max_words=20_000,
        max_phrases=10_000,
        max_phrase_length=3,
        phrase_weight=1,
        lead_boost=0,
        stem_weight=0,
        max_topic_words=20_000,
        topic_word_min_documents=16,
        topic_word_max_share=1,
        topic_phrases=True,
    ),
    hidden_units=(256, 64),
    embedding_dimension=50,
    temperature=15,
    keyword_weight=0.2,
    negative_weight=0.02,
    least_concentration=50,
    per_word=False,
    background=False,
    seeded_start=False,
    self_training_weight=0,
    label_weight=50,
)


def choose_hyperparameters(settings: TrainSettings) -> Hyperparameters:
    """The preset, less the parts that the settings leave out."""
    hyperparameters = _PAPER if settings.preset == "paper" else _DEFAULT
    for part in settings.without:
        match part:
            case "keyword-loss":
                hyperparameters = replace(hyperparameters, keyword_weight=0)
            case "negative-sampling":
                hyperparameters = replace(hyperparameters, negative_weight=0)
            case "temperature":
                hyperparameters = replace(hyperparameters, temperature=1)
            case "seeded-start":
                hyperparameters = replace(
                    hyperparameters, seeded_start=False, self_training_weight=0
                )
            case "self-training":
                hyperparameters = replace(hyperparameters, self_training_weight=0)
            case "phrases":
                hyperparameters = replace(
                    hyperparameters, terms=replace(hyperparameters.terms, max_phrase_length=1)
                )
            case "stems":
                hyperparameters = replace(
                    hyperparameters, terms=replace(hyperparameters.terms, stem_weight=0)
                )
            case "lead-boost":
                hyperparameters = replace(
                    hyperparameters, terms=replace(hyperparameters.terms, lead_boost=0)
                )
    return hyperparameters
