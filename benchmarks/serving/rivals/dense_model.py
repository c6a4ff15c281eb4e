"""The model that every peer serves: spaCy's tokenizer, word counts and a dense ONNX encoder.

Its weights are random, which costs the same to run as trained ones.
"""

import gc
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

TERMS, HIDDEN, TOPICS = 8_513, 512, 20


def write(folder: Path, texts: list[str]) -> None:
    """Save the encoder, with the most frequent words of these texts as its terms."""
    import onnx  # Here, so that a peer's environment need not have it.
    import spacy

    stop_words = spacy.blank("en").Defaults.stop_words
    counts = Counter(word for text in texts for word in text.lower().split() if word.isalpha())
    terms = [word for word, _ in counts.most_common() if word not in stop_words][:TERMS]
    (folder / "terms.txt").write_text("\n".join(terms), encoding="utf-8")

    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        encoder (float[N, {TERMS}] counts) => (float[N, {TOPICS}] weights) {{
            summed = Gemm(counts, w1, b1)
            hidden = Relu(summed)
            logits = Gemm(hidden, w2, b2)
            weights = Softmax(logits)
        }}""")
    rng = np.random.default_rng(0)
    shapes = {"w1": (TERMS, HIDDEN), "b1": (HIDDEN,), "w2": (HIDDEN, TOPICS), "b2": (TOPICS,)}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(rng.normal(0, 0.05, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    )
    onnx.save(model, folder / "encoder.onnx")


class DenseModel:
    """Tuned as a careful engineer would: no pipeline, no Python loop over tokens, one thread."""

    def __init__(self, folder: Path) -> None:
        # spaCy imports torch where it is installed, which would count as the peer's memory.
        sys.modules["torch"] = None  # type: ignore[assignment]
        import spacy

        nlp = spacy.blank("en")
        self._tokenizer = nlp.tokenizer
        self._tokenizer.max_cache_size = 1_000_000  # By default it stops at 10,000 words.
        terms = (folder / "terms.txt").read_text(encoding="utf-8").split("\n")
        self._hashes = np.sort(np.array([nlp.vocab.strings.add(t) for t in terms], np.uint64))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            folder / "encoder.onnx", options, providers=["CPUExecutionProvider"]
        )
        gc.freeze()

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        """Topic weights: [texts, topics]."""
        counts = np.zeros((len(texts), TERMS), np.float32)
        for row, text in zip(counts, texts, strict=True):
            words = self._tokenizer(text).to_array("LOWER")
            columns = np.searchsorted(self._hashes, words).clip(max=len(self._hashes) - 1)
            np.add.at(row, columns[self._hashes[columns] == words], np.float32(1))
        weights: NDArray[np.float32] = self._session.run(None, {"counts": counts})[0]
        return weights
