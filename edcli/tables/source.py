"""From a path to its bytes. A path is only ever a local file, so we open it ourselves."""

import hashlib
import io
import os
import select
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from edcli.errors import DataError, UsageError, no_temporary_room

_COPY_MEMORY_BYTES = 32_000_000


def source_name(path: str) -> str:
    """As messages show it."""
    return "standard input" if path == "-" else path


def can_reopen(path: str) -> bool:
    return path != "-" and not path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/")) and os.path.isfile(path)


def is_pipe(path: str) -> bool:
    """Or anything else that is there, but can be read only once."""
    return path == "-" or (os.path.exists(path) and not can_reopen(path))


@contextmanager
def reading_errors(name: str) -> Iterator[None]:
    """Turn a failure to read into a message."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{name}: cannot read it: {error.strerror}.") from None


@contextmanager
def open_source(path: str, copy: IO[bytes] | None = None) -> Iterator[io.BufferedReader]:
    """With a `copy` from `copy_of`, that is read from its start."""
    if copy:
        copy.seek(0)
        yield io.BufferedReader(_Stream(copy))
        return
    is_stdin = path == "-"
    if is_stdin and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("No input. Name a file, or pipe one in.")
    with reading_errors(source_name(path)):
        file = io.FileIO(sys.stdin.fileno() if is_stdin else path, closefd=not is_stdin)
    with file:
        yield io.BufferedReader(file if file.seekable() and not is_stdin else _Stream(file))


@contextmanager
def copy_of(path: str) -> Iterator[IO[bytes]]:
    """All that a pipe holds, so that it can be read twice. The copy has no name, so it is never left behind."""
    with tempfile.SpooledTemporaryFile(_COPY_MEMORY_BYTES) as copy:
        with open_source(path) as stream, reading_errors(source_name(path)):
            while chunk := stream.read(1 << 20):
                try:
                    copy.write(chunk)
                except OSError as error:
                    raise no_temporary_room(error) from None
        yield cast(IO[bytes], copy)


def sha256_of(path: str, copy: IO[bytes] | None = None) -> str | None:
    """None for a pipe with no copy."""
    if not (copy or can_reopen(path)):
        return None
    with open_source(path, copy) as stream, reading_errors(source_name(path)):
        return hashlib.file_digest(stream, "sha256").hexdigest()


def may_trickle(stream: io.BufferedReader) -> bool:
    """Whether it is a pipe's own, on a system that can tell when more has come."""
    return os.name == "posix" and isinstance(stream.raw, _Stream)


class _Stream(io.RawIOBase):
    """A file that is read straight through. Where a pipe is set not to block, this waits for its writer."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._file.fileno())

    def readinto(self, buffer: Any) -> int:
        while (count := self._file.readinto(buffer)) is None:
            select.select([self._file], [], [])
        return int(count)
