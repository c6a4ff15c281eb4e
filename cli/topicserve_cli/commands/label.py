"""topicserve label"""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from topicserve_cli.display import err, out, progress_bar, table
from topicserve_cli.options import (
    DEFAULT_READING,
    POSITIVE,
    Corpus,
    Count,
    DeviceOption,
    Reading,
    Share,
)
from topicserve_trainer.zero_shot.settings import DEFAULT_TEMPLATE, LabelSettings, write_hypotheses

_DEFAULTS = LabelSettings(hypotheses={})


def label(
    corpus: Corpus,
    /,
    *,
    labels: str,
    output: Path,
    describe: list[str] | None = None,
    sample: Annotated[int | None, POSITIVE] = None,
    min_confidence: Share = _DEFAULTS.min_confidence,
    multi_label: bool = False,
    model: str = _DEFAULTS.model,
    template: str = DEFAULT_TEMPLATE,
    max_chunks: Count = _DEFAULTS.max_chunks,
    random_seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    device: DeviceOption = "auto",
    reading: Reading = DEFAULT_READING,
) -> None:
    """Label documents with a zero-shot language model. Run it again to resume.

    Parameters
    ----------
    corpus
        CSV, TSV, JSON Lines, JSON, Parquet or Excel files, folders of text files, or - for
        standard input. Documents that have labels keep them.
    labels
        The labels to choose from, with commas between them.
    output
        Where to write the whole corpus as JSON Lines, with the new labels marked as model-labelled.
    describe
        LABEL=WORDS: what to call a label when asking the model. Give it once for each label.
    sample
        Read only this many documents, chosen at random. The rest are written unlabelled.
    min_confidence
        Give no label with a lower score. Higher gives fewer and better labels.
    multi_label
        Judge each label on its own, so that a document can get several, or none.
    model
        A model of natural language inference: its name on Hugging Face, or a folder.
    template
        The sentence to test each document against, with {} for the label.
    max_chunks
        Read at most this many chunks of a long document, spread from its start to its end.
    random_seed
        Chooses the sample.
    """
    settings = LabelSettings(
        hypotheses=write_hypotheses(labels.split(","), describe or (), template),
        model=model,
        multi_label=multi_label,
        min_confidence=min_confidence,
        max_chunks=max_chunks,
        sample=sample,
        random_seed=random_seed,
    )

    # Imported late, so that --help and a bad option need not wait for torch.
    from topicserve_trainer.zero_shot.labelling import label_corpus

    with progress_bar() as progress:
        result = label_corpus(
            corpus,
            output,
            settings,
            reading=reading,
            note=err.print,
            device=device,
            progress=progress,
        )
    counts = table("label", "documents")
    for name, count in result.by_label.items():
        counts.add_row(name, f"{count:,}")
    out.print(counts)
    earlier = f" ({result.resumed:,} in an earlier run)" if result.resumed else ""
    out.print(
        f"\nThe model read {result.read:,} of {result.documents:,} documents{earlier}, and left "
        f"{result.unsure:,} unlabelled as unsure. {result.already_labelled:,} had labels already."
    )
    if unused := [name for name, count in result.by_label.items() if not count]:
        err.print(
            f"Warning: the model gave no document {', '.join(unused)}. "
            "Try --describe, or a larger --sample."
        )
    flags = "" if reading == DEFAULT_READING else ", with the same column flags"
    out.print(
        f"To train on them{flags}:\n    topicserve train {shlex.quote(str(output))} --name NAME"
    )
