"""Opens a file, a folder or standard input, and hands it to the reader of its format."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from topicserve_core.corpus.delimited import delimited_rows
from topicserve_core.corpus.json_rows import json_rows
from topicserve_core.corpus.limits import MAX_BUFFERED_BYTES, MAX_ROW_LENGTH, TOO_DEEP, TOO_LONG
from topicserve_core.corpus.source import Rows, Source
from topicserve_core.corpus.text_file import TextFile
from topicserve_core.errors import InvalidInput

STANDARD_INPUT = Path("-")
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNREAD = {b"BZh9": "bzip2", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "Zstandard", b"%PDF": "PDF"}
_FORMATS = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_HIDDEN = (".", "__MACOSX", "_SUCCESS")
_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".markdown", ".rst")


def file_rows(path: Path, source: Source, *, whole: bool) -> Rows:
    """`whole` asks for every column, used or not."""
    if path != STANDARD_INPUT and path.is_dir():
        yield from _folder_rows(path, source)
        return
    with _open(path, source.name, source.options.encoding) as file:
        start = file.peek(4)
        if kind := _UNREAD.get(start[:4]):
            raise InvalidInput(f"{source.name} is in {kind} format. Extract its text first.")
        if start.startswith((_PARQUET, *_WORKBOOKS)):
            if start.startswith(_PARQUET):
                from topicserve_core.corpus.parquet import parquet_rows

                yield from parquet_rows(_seekable(file, source), source, whole=whole)
            else:
                from topicserve_core.corpus.workbook import workbook_rows

                yield from workbook_rows(_seekable(file, source), source)
            return
        with _decode(file, source) as text:
            yield from _text_rows(text, path, source)


def _seekable(file: IO[bytes], source: Source) -> IO[bytes]:
    if isinstance(file, io.BufferedReader) and file.seekable():
        return file
    if len(data := file.read(MAX_BUFFERED_BYTES + 1)) > MAX_BUFFERED_BYTES:
        raise InvalidInput(
            f"{source.name} has over {MAX_BUFFERED_BYTES:,} bytes, which would be held in memory. "
            "Save it as a file, without gzip."
        )
    return io.BytesIO(data)


def _text_rows(file: TextFile, path: Path, source: Source) -> Rows:
    by_content = "json" if "".join(file.head).lstrip().startswith(("{", "[")) else "csv"
    match source.options.format or _FORMATS.get(suffix_of(path), by_content):
        case "json":
            return json_rows(file, source)
        case "csv":
            return delimited_rows(file, source)
        case "text":
            return iter([("the text", {"id": source.name, "text": _one_text(file, source)})])
    lines = enumerate(file.lines(), start=1)
    return ((f"line {number}", {"text": line}) for number, line in lines if line.strip())


def _one_text(file: TextFile, source: Source) -> str:
    if (text := file.read(MAX_ROW_LENGTH)) is None:
        raise InvalidInput(f"{source.name} {TOO_LONG}")
    return text


def is_text_file(path: Path) -> bool:
    """Whether it is read as part of a folder."""
    return suffix_of(path) in _TEXT_SUFFIXES or suffix_of(path)[1:].isdigit()


def _folder_rows(folder: Path, source: Source) -> Rows:
    """Each text file is a document, and the first level of subfolders are the labels."""

    def fail(error: OSError) -> None:
        raise InvalidInput(f"Cannot read {error.filename}: {error.strerror}.")

    paths = []
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if any(
            Path(parent).samefile(folder / up) for up in Path(parent).relative_to(folder).parents
        ):
            raise InvalidInput(f"{parent} is a link to a folder that holds it. Remove the link.")
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
        paths += [Path(parent, name) for name in files if not name.startswith(_HIDDEN)]
    paths.sort()
    if source.options.format != "text" and (others := [p for p in paths if not is_text_file(p)]):
        if len(others) == len(paths):
            raise InvalidInput(
                f"{folder} has no text files. To read tables, name them, as in "
                f"{others[0].parent / '*'}{others[0].suffix}. To read each file as one document, "
                "give --format text."
            )
        source.say(f"{len(others):,} not read, such as {others[0].name} (see --format text).")
        paths = list(filter(is_text_file, paths))
    for path in paths:
        inner = path.relative_to(folder)
        one = replace(source, name=str(path))
        with _open(path, one.name, one.options.encoding) as file, _decode(file, one) as decoded:
            text = _one_text(decoded, one)
        labels = list(inner.parts[:-1][:1])
        yield str(inner), {"id": inner.as_posix(), "text": text, "labels": labels}


def suffix_of(path: Path) -> str:
    """In lower case, and from before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _open(path: Path, name: str, encoding: str) -> Iterator[Any]:
    """The bytes, unzipped. What goes wrong while they are read becomes a clear error."""
    try:
        with ExitStack() as stack:
            target = sys.stdin.fileno() if path == STANDARD_INPUT else path
            file: Any = stack.enter_context(open(target, "rb", 2**16, closefd=target is path))
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
    except UnicodeError:
        raise InvalidInput(
            f"{name} is not {encoding} text. Give its encoding, as in --encoding cp1252 or "
            "--encoding utf-16, or save it as UTF-8."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInput(f"Cannot read {name}: {reason}.") from None
    except RecursionError:
        raise InvalidInput(f"Cannot read {name}: it {TOO_DEEP}") from None


@contextmanager
def _decode(file: Any, source: Source) -> Iterator[TextFile]:
    with io.TextIOWrapper(file, source.options.encoding) as text:
        yield TextFile(text, source)
