"""Output files that appear whole or not at all, and never in place of their input."""

import gzip
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from topicserve_core.corpus.files import STANDARD_INPUT, is_text_file
from topicserve_core.errors import InvalidInput


def check_output(output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse, before any work, a file that is part of the corpus."""
    if output is None:
        return
    if output.is_dir():
        raise InvalidInput(f"--output {output} is a folder. Name a file.")
    for path in inputs:
        with suppress(OSError):  # A file that is not there cannot be overwritten.
            read = os.fstat(sys.stdin.fileno()) if path == STANDARD_INPUT else path.stat()
            inside = output.resolve().is_relative_to(path.resolve()) and is_text_file(output)
            if output.is_file() and (inside or os.path.samestat(read, output.stat())):
                raise InvalidInput(
                    f"--output {output} would overwrite the corpus. Choose another file."
                )


@contextmanager
def whole_file(path: Path | None) -> Iterator[IO[bytes]]:
    """A failure leaves an earlier file as it was. `.gz` is zipped; None is standard output."""
    if path is None or path == STANDARD_INPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with _open(path, path.name) as file:
                yield file
            return
        with _open(partial, path.name) as file:
            if target.exists():
                shutil.copymode(target, partial)  # A private file stays private.
            yield file
        partial.replace(target)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def _open(path: Path, name: str) -> Iterator[Any]:
    """`name` goes in a gzip header, and some programs unpack the file under it."""
    zipped = name.lower().endswith(".gz")
    with (
        path.open("wb") as raw,
        gzip.GzipFile(name, "wb", fileobj=raw) if zipped else raw as file,
    ):
        yield file
