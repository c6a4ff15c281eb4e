"""Writes `tag`'s rows as JSON Lines, JSON, CSV, TSV or Parquet, a batch at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, get_args

from pydantic_core import to_json

from topicserve_core.corpus.files import suffix_of
from topicserve_core.errors import InvalidInput
from topicserve_core.io.output import whole_file

OutputFormat = Literal["jsonl", "json", "csv", "tsv", "parquet"]
_Row = dict[str, Any]

_ROW_GROUP_SIZE = 4_096
_to_json = partial(to_json, inf_nan_mode="null")
# A spreadsheet starts a new cell after these too, if it expects another separator than ours.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@＝＋－＠])|^(?=[\t\r])""")
_NUMBER = re.compile(r"[+-]?\d+(?:\.\d+)?")


class Shape(NamedTuple):
    """The most labels and topics that a row can have, and whether it has words."""

    labels: int
    topics: int
    words: bool


def format_of(path: Path | None) -> OutputFormat:
    """By the file's name. JSON Lines unless it says otherwise."""
    suffix = suffix_of(path)[1:] if path else ""
    if suffix in ("xlsx", "xls", "ods"):
        raise InvalidInput(f"--output {path}: workbooks are not written. Name a .csv file.")
    formats: tuple[OutputFormat, ...] = get_args(OutputFormat)
    return next((name for name in formats if name == suffix), "jsonl")


def write_results(
    rows: Iterable[_Row], path: Path | None, kind: OutputFormat, shape: Shape
) -> None:
    with whole_file(path) as file:
        match kind:
            case "jsonl":
                file.writelines(_to_json(row) + b"\n" for row in rows)
            case "json":
                file.writelines((b",\n" if i else b"[\n") + _to_json(r) for i, r in enumerate(rows))
                file.write(b"\n]\n")
            case "csv" | "tsv":
                _write_table(iter(rows), file, "," if kind == "csv" else "\t", shape)
            case "parquet":
                _write_parquet(iter(rows), file, shape)


def as_plain_cell(text: str) -> str:
    """With a ' wherever a spreadsheet would start to read a formula."""
    return text if text.isalnum() or _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def _write_table(rows: Iterator[_Row], file: IO[bytes], separator: str, shape: Shape) -> None:
    plain = ["id", "status", "label", "confidence", "calibrated", "known_word_share"]
    ranked = {
        "label": (shape.labels, ("name", "score", "selected")),
        "topic": (shape.topics, ("id", "name", "weight")),
    }

    def cell(value: Any) -> Any:
        return as_plain_cell(value) if isinstance(value, str) else value

    def cells(row: _Row) -> list[Any]:
        values = [cell(row[name]) for name in plain]
        for kind, (count, parts) in ranked.items():
            entries = row[f"{kind}s"]
            values += [cell(entry[part]) for entry in entries for part in parts]
            values += [None] * len(parts) * (count - len(entries))
        for part in ("word", "weight") if shape.words else ():
            values.append(cell(", ".join(str(entry[part]) for entry in row["words"])))
        return values

    header = plain + [
        f"{kind}_{rank + 1}_{part}"
        for kind, (count, parts) in ranked.items()
        for rank in range(count)
        for part in parts
    ]
    table = [header + ["words", "word_weights"] * shape.words]
    while table := table + list(map(cells, islice(rows, 256))):
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(table)
        file.write(text.getvalue().encode())
        table = []


def _write_parquet(rows: Iterator[_Row], file: IO[bytes], shape: Shape) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    def list_of(**fields: Any) -> Any:
        return pa.list_(pa.struct(fields))

    text, number, flag = pa.string(), pa.float64(), pa.bool_()
    schema = pa.schema(
        {"id": text, "status": text, "label": text, "confidence": number, "calibrated": flag}
        | {"labels": list_of(name=text, score=number, selected=flag)}
        | {"topics": list_of(id=pa.int64(), name=text, weight=number), "known_word_share": number}
        | ({"words": list_of(word=text, weight=number)} if shape.words else {})
    )
    with ParquetWriter(file, schema) as writer:
        while batch := list(islice(rows, _ROW_GROUP_SIZE)):
            writer.write_table(pa.Table.from_pylist(batch, schema))
