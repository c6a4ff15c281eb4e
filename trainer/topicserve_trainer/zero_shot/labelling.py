"""Writes a copy of a corpus in which the expert has labelled what had no label."""

import hashlib
import random
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from topicserve_core.corpus import Document, ReadOptions
from topicserve_core.corpus.reader import Paths, as_paths, read_entries
from topicserve_core.corpus.source import Note, no_note
from topicserve_core.errors import InvalidInput
from topicserve_core.inference.runtime import DeviceChoice
from topicserve_core.io.output import check_output
from topicserve_core.io.result_files import format_of
from topicserve_trainer.progress import Progress, silent
from topicserve_trainer.training.device import choose_training_device
from topicserve_trainer.zero_shot.expert import Expert
from topicserve_trainer.zero_shot.journal import Journal, open_journal
from topicserve_trainer.zero_shot.rows import with_fields, write_rows
from topicserve_trainer.zero_shot.settings import LabelSettings


@dataclass(frozen=True)
class Labelled:
    """Counts of documents."""

    documents: int
    already_labelled: int
    # Those that the expert read, those of them read by an earlier run, and those left unlabelled.
    read: int
    resumed: int
    unsure: int
    by_label: dict[str, int]


def label_corpus(
    corpus: Paths,
    output: Path,
    settings: LabelSettings,
    *,
    reading: ReadOptions | None = None,
    note: Note = no_note,
    device: DeviceChoice = "auto",
    progress: Progress = silent,
) -> Labelled:
    """The output appears only once it is whole. Call again to resume after any stop."""
    _check(corpus, output, settings)
    entries = list(read_entries(corpus, reading, note))
    documents, rows = [entry.document for entry in entries], [entry.row for entry in entries]
    texts = _choose(documents, settings)
    if not texts:
        raise InvalidInput(
            "Each document has a label already, or no text. Labels are never "
            "replaced: remove those that the model should choose again."
        )
    # The threshold changes no score, so a run can resume with another.
    run = settings.model_dump(exclude={"min_confidence"}) | {"corpus_digest": _digest(texts)}
    with open_journal(output, run) as journal:
        resumed = len(journal.scores)
        _score_remaining(texts, journal, settings, device, progress)
        chosen = {}
        for i, values in journal.scores.items():
            scores = dict(zip(settings.hypotheses, values, strict=True))
            chosen[i] = _confident_labels(scores, settings)
            # Beside the labels that the corpus has, so that one column holds them all.
            column = (*entries[i].columns.labels, "labels")[0]
            fields = {
                column: chosen[i],
                "label_source": "model-labelled",
                "label_model": settings.model,
                "label_scores": scores,
            }
            rows[i] = with_fields(rows[i], fields)
        write_rows(rows, output)
    counts = Counter(label for labels in chosen.values() for label in labels)
    return Labelled(
        documents=len(documents),
        already_labelled=sum(bool(document.labels) for document in documents),
        read=len(chosen),
        resumed=resumed,
        unsure=sum(not labels for labels in chosen.values()),
        by_label={label: counts[label] for label in settings.hypotheses},
    )


def _check(corpus: Paths, output: Path, settings: LabelSettings) -> None:
    """What can be refused before hours of work."""
    if len(settings.hypotheses) < (1 if settings.multi_label else 2):
        raise InvalidInput(
            "Give --labels two or more, with commas between them, or one with --multi-label."
        )
    check_output(output, as_paths(corpus))
    # Progress is kept beside the output, and the summary goes to standard output.
    if str(output) == "-" or format_of(output) not in ("jsonl", "json"):
        raise InvalidInput(
            f"--output {output}: labels are written as JSON Lines. Name a .jsonl file."
        )


def _choose(documents: list[Document], settings: LabelSettings) -> dict[int, str]:
    """The texts to read, by position."""
    rows = [i for i, d in enumerate(documents) if not d.labels and d.text.strip()]
    random.Random(settings.random_seed).shuffle(rows)
    return {i: documents[i].text for i in sorted(rows[: settings.sample])}


def _digest(texts: dict[int, str]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for i, text in texts.items():
        digest.update(f"{i} {len(text)} {text}".encode())
    return digest.hexdigest()


def _score_remaining(
    texts: dict[int, str],
    journal: Journal,
    settings: LabelSettings,
    device: DeviceChoice,
    progress: Progress,
) -> None:
    remaining = {i: text for i, text in texts.items() if i not in journal.scores}
    if not remaining:
        return
    progress(f"Loading {settings.model}, after downloading it if need be", 0.0)
    expert = Expert(settings, choose_training_device(device))
    resumed, started = len(journal.scores), time.monotonic()
    stage, staged = "", (-1, -1)
    for scores in expert.score(remaining):
        journal.add({row: values.round(4).tolist() for row, values in scores.items()})
        done = len(journal.scores)
        minutes = (time.monotonic() - started) / 60
        # The stage changes at each twentieth and each minute, so that a log shows progress too.
        if (mark := (done * 20 // len(texts), int(minutes))) != staged:
            staged = mark
            left = _duration(minutes * (len(texts) - done) / (done - resumed))
            stage = f"Read {done:,} of {len(texts):,} documents, {left} to go"
        progress(stage, done / len(texts))


def _duration(minutes: float) -> str:
    if minutes < 2:
        return "a minute or so" if minutes > 0.5 else "seconds"
    return f"about {minutes:.0f} minutes" if minutes < 120 else f"about {minutes / 60:,.0f} hours"


def _confident_labels(scores: dict[str, float], settings: LabelSettings) -> list[str]:
    ranked = sorted(scores, key=lambda label: -scores[label])
    best = ranked if settings.multi_label else ranked[:1]
    return [label for label in best if scores[label] >= settings.min_confidence]
