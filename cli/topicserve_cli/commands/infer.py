"""topicserve infer"""

from pathlib import Path

from topicserve_cli.display import err
from topicserve_cli.options import (
    DEFAULT_READING,
    DEFAULT_STORE,
    Corpus,
    Count,
    DeviceOption,
    ModelArgument,
    Reading,
    Share,
    StoreOption,
)
from topicserve_core.corpus import read_corpus
from topicserve_core.errors import InvalidInput
from topicserve_core.io.output import check_output
from topicserve_core.io.result_files import OutputFormat, Shape, format_of, write_results
from topicserve_core.store.store import Store
from topicserve_core.system.startup import keep_torch_out


def infer(
    model: ModelArgument,
    corpus: Corpus,
    /,
    *,
    store: StoreOption = DEFAULT_STORE,
    output: Path | None = None,
    output_format: OutputFormat | None = None,
    top_k: Count = 5,
    all_topics: bool = False,
    min_confidence: Share = 0.0,
    explain: bool = False,
    device: DeviceOption = "auto",
    ray: str | None = None,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Write the topics and label of each document in a file.

    Parameters
    ----------
    corpus
        CSV, TSV, JSON Lines, JSON, Parquet or Excel files, folders of text files, or - for
        standard input.
    output
        Where to write one row for each document, in order. Standard output by default.
    output_format
        By default it follows the name of --output, and is otherwise jsonl.
    top_k
        How many topics and labels to write for each document.
    all_topics
        Write every topic and label.
    min_confidence
        Give no label to a document whose confidence is lower.
    explain
        Add the words that drove each result.
    ray
        Run on the Ray cluster whose head is at this HOST:PORT, or auto.
    """
    check_output(output, corpus)
    output_format = output_format or format_of(output)
    if ray and device == "cuda":
        raise InvalidInput("--ray runs on the cluster's CPUs. Leave out --device cuda, or --ray.")

    # Imported late, so that --help need not wait for spaCy.
    keep_torch_out()
    from topicserve_core.engine import Engine, Options
    from topicserve_core.inference.tagging import tag, tag_on
    from topicserve_core.system.cluster import mapper_for

    models = Store(store)
    manifest = models.manifest(model)
    options = Options(None if all_topics else top_k, min_confidence, explain)
    counts = len(manifest.labels), len(manifest.topics)
    labels, topics = (min(count, options.top_k or count) for count in counts)
    if manifest.multi_label:  # A row has each label that applies, whatever --top-k is.
        labels = len(manifest.labels)
    documents = read_corpus(corpus, reading.text_only(), err.print)
    with mapper_for(ray) as mapper:
        if ray:
            rows = tag_on(mapper, models, manifest, documents, options)
        else:
            rows = tag(Engine.open(models, manifest.reference, device), documents, options)
        write_results(rows, output, output_format, Shape(labels, topics, explain))
    err.print(f"{manifest.reference} answered for each.")
