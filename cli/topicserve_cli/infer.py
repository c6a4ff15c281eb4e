"""topicserve infer"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from topicserve_cli.display import err
from topicserve_cli.options import DEFAULT_STORE, DeviceOption, StoreOption
from topicserve_core.corpus import read_corpus
from topicserve_core.errors import InvalidInput
from topicserve_core.store.store import Store


def infer(
    model: str,
    corpus: Path,
    /,
    *,
    store: StoreOption = DEFAULT_STORE,
    output: Path | None = None,
    top_k: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 5,
    all_topics: bool = False,
    min_confidence: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))] = 0.0,
    explain: bool = False,
    device: DeviceOption = "auto",
) -> None:
    """Write the topics and label of each document in a file.

    Parameters
    ----------
    model
        news (the live version), news@3 or news@candidate.
    corpus
        JSON Lines, plain or gzipped. Each line has "text", and may have "id".
    output
        Where to write JSON Lines, one line a document, in order. Standard output by default.
    top_k
        How many topics and labels to write for each document.
    all_topics
        Write every topic and label.
    min_confidence
        Give no label to a document whose confidence is lower.
    explain
        Add the words that drove each result.
    """
    # Imported late, so that --help need not wait for spaCy.
    from topicserve_core.engine import Engine, Options
    from topicserve_core.runtime import choose_device
    from topicserve_core.tagging import tag, write_lines

    if output and output.is_file() and corpus.exists() and output.samefile(corpus):
        raise InvalidInput(f"--output {output} would overwrite the corpus. Choose another file.")
    models = Store(store)
    manifest = models.manifest(model)
    engine = Engine.open(models, manifest.reference, choose_device(device)[0])
    options = Options(None if all_topics else top_k, min_confidence, explain)
    count = write_lines(tag(engine, read_corpus(corpus), options), output)
    err.print(f"{manifest.reference} answered for {count:,} documents.")
