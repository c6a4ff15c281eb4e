"""FANToM's two presets. Every backbone shares them."""

from dataclasses import dataclass

from topicserve_trainer.config.settings import Preset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.nn.decoders import MixtureDecoder, ProductDecoder


@dataclass(frozen=True)
class Hyperparameters:
    terms: TermSettings
    decoder: type[MixtureDecoder] | type[ProductDecoder]
    # The Dirichlet prior's concentration.
    prior: float
    kl_weight: float
    alignment_weight: float
    margin: float
    embedding_size: int
    clustering_weight: float


PRESETS: dict[Preset, Hyperparameters] = {
    "default": Hyperparameters(
        TermSettings(gram_weight=0.7),
        MixtureDecoder,
        prior=0.1,
        kl_weight=1,
        alignment_weight=1,
        margin=6,
        embedding_size=128,
        # The word loss is a mean over a document's words here, and a sum in the paper.
        clustering_weight=1,
    ),
    # Table 3 and section 5.1.
    "paper": Hyperparameters(
        TermSettings(
            max_words=30_000,
            max_phrase_length=1,
            lead_boost=0,
            stem_weight=0,
            max_topic_words=20_000,
            topic_word_min_documents=30,
            topic_word_max_share=0.85,
        ),
        ProductDecoder,
        prior=0.02,
        kl_weight=2,
        alignment_weight=50,
        margin=0,
        embedding_size=300,
        clustering_weight=250,
    ),
}
