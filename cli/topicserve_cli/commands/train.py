"""topicserve train"""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from topicserve_cli.display import err, out, print_version, progress_bar
from topicserve_cli.options import (
    DEFAULT_READING,
    DEFAULT_STORE,
    Corpus,
    DeviceOption,
    Reading,
    StoreOption,
)
from topicserve_core.corpus import Document, read_corpus
from topicserve_core.corpus.options import NONE
from topicserve_core.io.spool import Spool
from topicserve_core.store.references import check_name
from topicserve_core.store.store import Store
from topicserve_core.system.cluster import mapper_for
from topicserve_trainer.config.flags import FLAGS, settings_of_flags
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import Backbone, Kind, Preset, Temperature


def train(
    corpus: Corpus,
    /,
    *,
    name: str,
    store: StoreOption = DEFAULT_STORE,
    seeds: Path | None = None,
    settings: Path | None = None,
    model: Kind | None = None,
    backbone: Backbone = "dvae",
    embeddings: Path | None = None,
    sentence_encoder: str | None = None,
    preset: Preset = "default",
    temperature: Temperature = "fixed",
    topics: int | None = None,
    unlabelled_topics: int | None = None,
    ignore_labels: bool = False,
    language: str | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    random_seed: int = 0,
    device: DeviceOption = "auto",
    promote: bool = False,
    keep_no_documents: bool = False,
    ray: str | None = None,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Train a model on a corpus, and publish it to the store.

    Parameters
    ----------
    corpus
        CSV, TSV, JSON Lines, JSON, Parquet or Excel files, folders of text files, or - for
        standard input.
    name
        The model's name. Training it again makes its next version, with the same topic ids.
    seeds
        A YAML file with a line for each topic, like `Sports: [football, world cup]`.
    settings
        A YAML file with a line for any of these flags, like `topics: 20`. Flags given here win.
    model
        fantom follows labels and authors; s2vntm follows seed keywords too. The default is s2vntm
        with --seeds, and otherwise fantom.
    backbone
        FANToM's underlying topic model.
    embeddings
        Word vectors in GloVe's text format, for the etm and ecrtm backbones. Without them, vectors
        are trained on the corpus.
    sentence_encoder
        For the ctm backbone: a model's name on Hugging Face, or its folder. It is copied into the
        version. The default is sentence-transformers/all-MiniLM-L6-v2.
    preset
        paper uses the paper's architecture and settings, which are slower and less accurate.
    temperature
        Whether S2vNTM's temperature is fixed, learned, or learned for each topic.
    topics
        How many topics in all. By default it follows from the labels and the corpus's size.
    unlabelled_topics
        How many topics have no label, and so can find what the labels miss.
    ignore_labels
        Train as if the corpus had no labels.
    language
        The code of a language that spaCy tokenizes by rules, such as de or ru; or zh or ja.
        By default the live version's, or en.
    epochs
        The most passes over the corpus. Training stops sooner if it stops improving.
    learning_rate
        Adam's rate; the term tables' rate scales with it.
    random_seed
        The same seed gives the same model on the CPU.
    promote
        Make the new version live. Otherwise only a model's first version goes live.
    keep_no_documents
        Keep no copy of the corpus in the store. The version then cannot be fine-tuned.
    ray
        Analyse the text on the Ray cluster whose head is at this HOST:PORT, or auto.
    """
    # Threads that spin while they wait make training many times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    check_name(name)
    flags = {flag: value for flag, value in locals().items() if flag in FLAGS}
    chosen = settings_of_flags(seeded=seeds is not None, **flags)
    seeded = read_seeds(seeds) if seeds else []
    if ignore_labels:
        reading = replace(reading, label_column=(NONE,))
    with mapper_for(ray) as mapper:
        documents = Spool(read_corpus(corpus, reading, err.print), Document.size)

        # Imported late, so that --help and a bad file need not wait for torch.
        from topicserve_trainer.train import train as train_model

        try:
            with progress_bar() as progress:
                trained = train_model(
                    documents,
                    name,
                    Store(store, create=True),
                    chosen,
                    seeded=seeded,
                    promote=promote,
                    device=device,
                    progress=progress,
                    mapper=mapper,
                )
        except KeyboardInterrupt:
            err.print("Stopped. Run the same command to carry on from the last checkpoint.")
            raise
    print_version(trained.manifest)
    for warning in trained.warnings:
        err.print(f"Warning: {warning}")
    if chosen.keep_documents:
        out.print("The store keeps the documents, for fine-tuning. --keep-no-documents keeps none.")
    reference = trained.manifest.reference
    out.print(
        f"Trained on {trained.device}. {reference} is live."
        if trained.live
        else f"Trained on {trained.device}. {reference} is the candidate. To make it live:\n"
        f"    topicserve models promote {reference} --store {shlex.quote(store)}"
    )
