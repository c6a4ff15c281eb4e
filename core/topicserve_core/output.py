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
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with opener(path, "wb") as file:
                yield file
            return
        with opener(partial, "wb") as file:
            if target.exists():
                shutil.copymode(target, partial)  # A private file stays private.
            yield file
        partial.replace(target)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
