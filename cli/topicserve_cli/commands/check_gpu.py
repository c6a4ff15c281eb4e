"""topicserve check-gpu"""

from itertools import islice

from topicserve_cli.display import err, out, table
from topicserve_cli.options import (
    DEFAULT_READING,
    DEFAULT_STORE,
    Corpus,
    Count,
    ModelArgument,
    Reading,
    StoreOption,
)
from topicserve_core.corpus import read_corpus
from topicserve_core.errors import NotReady
from topicserve_core.store.store import Store

_BATCH_SIZES = (1, 64)


def check_gpu(
    model: ModelArgument,
    corpus: Corpus,
    /,
    *,
    store: StoreOption = DEFAULT_STORE,
    documents: Count = 2_000,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Check that CUDA gives the CPU's answers, and compare their speed.

    Parameters
    ----------
    corpus
        Documents like those that you will serve.
    documents
        How many of them to use.
    """
    # Imported late, so that --help need not wait for spaCy.
    from topicserve_core.engine import Engine
    from topicserve_core.inference.parity import TOLERANCE, compare
    from topicserve_core.inference.runtime import onnxruntime_cuda_problem

    if problem := onnxruntime_cuda_problem():
        raise NotReady(f"There is no GPU to check: {problem}")
    models = Store(store)
    reference = models.manifest(model).reference
    read = read_corpus(corpus, reading.text_only(), err.print)
    texts = [document.text for document in islice(read, documents)]
    rows = table("batch size", "CPU documents/s", "CUDA documents/s", "largest difference")
    agrees = True
    for size in _BATCH_SIZES:
        # Opened afresh, so that no run finds the texts' chunks cached.
        engines = Engine.open(models, reference, "cpu"), Engine.open(models, reference, "cuda")
        parity = compare(*engines, texts, size)
        rates = (f"{rate:,.0f}" for rate in parity.documents_per_second)
        rows.add_row(str(size), *rates, f"{parity.largest_difference:.1e}")
        agrees &= parity.agrees
    out.print(rows)
    if not agrees:
        raise NotReady(f"CUDA's topic weights are over {TOLERANCE:g} from the CPU's. Use the CPU.")
    out.print(f"CUDA agrees with the CPU on {len(texts):,} documents.")
