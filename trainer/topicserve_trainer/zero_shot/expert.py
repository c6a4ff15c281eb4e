"""Scores labels by asking whether a text entails each label's hypothesis (Yin et al., 2019)."""

import random
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from scipy.special import softmax

from topicserve_core.errors import InvalidInput, NotReady, quoted
from topicserve_core.io.arrays import Floats
from topicserve_trainer.zero_shot.settings import LabelSettings

# These models learn from short premises, and attention's cost is quadratic.
_MAX_TOKENS = 384
_MIN_CHUNK_TOKENS = 16
# Pairs of a chunk and a hypothesis in one pass.
_BATCH_SIZE = {"cpu": 16, "cuda": 128}


class _Chunks(NamedTuple):
    texts: list[str]
    # In each of them.
    tokens: float


class Expert:
    """The paper's "expert": a pretrained NLI model, with one hypothesis for each label."""

    def __init__(self, settings: LabelSettings, device: torch.device) -> None:
        self._settings = settings
        self._hypotheses = list(settings.hypotheses.values())
        self._device = device
        self._batch_size = _BATCH_SIZE[device.type]
        config = _load(transformers.AutoConfig, settings.model)
        self._columns = _entailment_columns(config, settings.model)
        # Users' text stays text: "</s>" in a document is not the end of the premise.
        self._tokenizer = _load(
            transformers.AutoTokenizer, settings.model, split_special_tokens=True
        )
        # Some models reserve their first two positions.
        positions = getattr(config, "max_position_embeddings", _MAX_TOKENS + 2) - 2
        self._max_tokens = min(_MAX_TOKENS, self._tokenizer.model_max_length, positions)
        longest = max(map(len, self._tokenizer(self._hypotheses)["input_ids"]))
        self._chunk_tokens = (
            self._max_tokens - longest - self._tokenizer.num_special_tokens_to_add(pair=True)
        )
        if self._chunk_tokens < _MIN_CHUNK_TOKENS:
            raise InvalidInput(
                f"A hypothesis of {longest} tokens leaves no room for the document. "
                "Shorten --describe or --template."
            )
        config.use_cache = False  # Nothing is generated.
        self._model = _load(
            transformers.AutoModelForSequenceClassification,
            settings.model,
            config=config,
            dtype=torch.bfloat16 if _has_bfloat16(device) else torch.float32,
            use_safetensors=True,
        ).to(device)

    def score(self, texts: Mapping[int, str]) -> Iterator[dict[int, Floats]]:
        """Each text's score for each label, a few texts at a time."""
        chunks = {key: self._chunks(text) for key, text in texts.items()}
        batches: list[dict[int, list[str]]] = []
        room = 0
        # Like lengths go together, so that batches pad little.
        for key in sorted(chunks, key=lambda key: chunks[key].tokens):
            pairs = len(chunks[key].texts) * len(self._hypotheses)
            if pairs > room:
                batches.append({})
                room = self._batch_size
            batches[-1][key] = chunks[key].texts
            room -= pairs
        random.Random(0).shuffle(batches)  # So that the estimate of time left is fair.
        for batch in batches:
            yield dict(zip(batch, self._score(batch.values()), strict=True))

    def _chunks(self, text: str) -> _Chunks:
        """Pieces of equal length that fit the model. If too many, an even spread of them."""
        tokens = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        starts = [start for start, _ in tokens["offset_mapping"]]
        count = max(-(-len(starts) // self._chunk_tokens), 1)
        cuts = [0, *(starts[len(starts) * i // count] for i in range(1, count)), len(text)]
        read = np.linspace(0, count - 1, min(count, self._settings.max_chunks)).round()
        return _Chunks([text[cuts[i] : cuts[i + 1]] for i in read.astype(int)], len(starts) / count)

    def _score(self, documents: Collection[list[str]]) -> Floats:
        pairs = [pair for chunks in documents for pair in product(chunks, self._hypotheses)]
        batches = (pairs[i : i + self._batch_size] for i in range(0, len(pairs), self._batch_size))
        # [chunks, labels, (entailment, contradiction)]
        logits = np.concatenate(list(map(self._entailment_logits, batches))).reshape(
            -1, len(self._hypotheses), 2
        )
        ends = np.cumsum([len(chunks) for chunks in documents])[:-1]
        if self._settings.multi_label:  # A label applies if it applies to any part.
            applies = softmax(logits, axis=2)[..., 0]
            return np.array([chunks.max(axis=0) for chunks in np.split(applies, ends)])
        shares = softmax(logits[..., 0], axis=1)
        return np.array([chunks.mean(axis=0) for chunks in np.split(shares, ends)])

    @torch.inference_mode()
    def _entailment_logits(self, pairs: list[tuple[str, str]]) -> Floats:
        inputs = self._tokenizer(
            pairs,
            padding=True,
            truncation="only_first",
            max_length=self._max_tokens,
            return_tensors="pt",
        )
        logits = self._model(**inputs.to(self._device)).logits
        return np.asarray(logits[:, self._columns].cpu().double())


def _load(kind: Any, name: str, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        return kind.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise NotReady(
            f"Cannot load {quoted(name)}. Give --model a name on Hugging Face, or a folder, "
            f"with safetensors weights. The cause: {error}"
        ) from None


def _entailment_columns(config: Any, name: str) -> list[int]:
    """The model's outputs for entailment and for its opposite."""
    columns = [
        column
        for prefixes in (("entail",), ("contradict", "not_entail"))
        for column, verdict in config.id2label.items()
        if verdict.lower().startswith(prefixes)
    ]
    if len(columns) != 2:
        raise InvalidInput(
            f"{quoted(name)} does not judge entailment: its outputs are "
            f"{quoted(', '.join(config.id2label.values()))}. Give --model one trained for NLI."
        )
    return columns


def _has_bfloat16(device: torch.device) -> bool:
    """Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
