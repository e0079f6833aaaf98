"""From a path to its bytes. A path is only ever a local file, so we open it ourselves."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, cast

from edcli.errors import DataError, UsageError

Format = Literal["text", "parquet", "workbook"]

_GZIP_SIGNATURE = b"\x1f\x8b"
_FORMAT_SIGNATURES: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}
_UNREAD_COMPRESSIONS = {b"BZh9": "bzip2", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def source_name(path: str) -> str:
    """As messages show it."""
    return "standard input" if path == "-" else path


@contextmanager
def reading_errors(name: str) -> Iterator[None]:
    """Turn a failure to read into a message."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{name}: the gzip data is damaged or cut off. Copy or export the file again.") from None
    except OSError as error:
        raise DataError(f"{name}: cannot read it: {error.strerror}.") from None


@contextmanager
def open_source(path: str) -> Iterator[io.BufferedReader]:
    is_stdin = path == "-"
    if is_stdin and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("No input. Name a file, or pipe one in.")
    with reading_errors(source_name(path)):
        stream = open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin)  # noqa: SIM115
    with stream:
        yield stream


def unpack(stream: io.BufferedReader, name: str) -> tuple[io.BufferedReader, Format]:
    """The stream without its gzip layer, and the format of what it holds."""
    with reading_errors(name):
        if stream.peek(2).startswith(_GZIP_SIGNATURE):
            stream = io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=stream)))
        signature = stream.peek(4)[:4]
    if signature in _UNREAD_COMPRESSIONS:
        raise DataError(f"{name}: it is compressed with {_UNREAD_COMPRESSIONS[signature]}. Unpack it, or use gzip.")
    return stream, _FORMAT_SIGNATURES.get(signature, "text")
