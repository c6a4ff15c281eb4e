"""S2vNTM's hyperparameters: our defaults, and the paper's."""

from dataclasses import dataclass

from topicserve_trainer.config.settings import Preset
from topicserve_trainer.data.vocabulary import TermSettings

_TERMS = TermSettings(max_phrase_length=3, max_phrases=80_000, topic_phrases=True)


@dataclass(frozen=True)
class Hyperparameters:
    terms: TermSettings = _TERMS
    # Between the terms and the vMF's mean. With none, the encoder is linear.
    hidden_units: tuple[int, ...] = ()
    embedding_dimension: int = 100
    temperature: float = 15
    # β and γ of eq. 8.
    keyword_weight: float = 0.005
    negative_weight: float = 0.0005

    # The rest are not in the paper.
    # A floor on κ. Without self-training, the KL term makes short texts ignore the topics.
    min_concentration: float = 0
    # Each document's likelihood is divided by its length, so that long ones swamp nothing.
    per_word: bool = True
    # Topics are departures from the corpus's word frequencies, which embeddings cannot hold.
    background: bool = True
    label_weight: float = 4
    seeded_init: bool = True
    self_training_weight: float = 4
    # The weights of the seeded initialization's two classifiers. The sum is about calibrated.
    bayes_weight: float = 0.4
    regression_weight: float = 4
    # The weight of naive Bayes's prior on topic sizes.
    topic_size_weight: float = 1
    # A keyword's log-odds are scaled by (the share of its documents in its topic) to this power.
    trust_power: int = 9


PRESETS: dict[Preset, Hyperparameters] = {
    "default": Hyperparameters(),
    # Appendices C and E. The paper gives neither β nor γ.
    "paper": Hyperparameters(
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
        keyword_weight=0.2,
        negative_weight=0.02,
        min_concentration=50,
        per_word=False,
        background=False,
        label_weight=50,
        seeded_init=False,
        self_training_weight=0,
    ),
}
