"""From a path to chunks of UTF-8. A path is only ever a local file, so we open it ourselves."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np

from edcli.errors import DataError, UsageError
from edcli.log import Log, quoted

CHUNK_BYTES = 1 << 19
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}
_PACKED = {b"BZh9": "bzip2", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def shown(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{name}: the gzip data is damaged or cut off. Copy or export the file again.") from None
    except OSError as error:
        raise DataError(f"{name}: cannot read it: {error.strerror}.") from None


@contextmanager
def opened(path: str) -> Iterator[io.BufferedReader]:
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("No input. Name a file, or pipe one in.")
    with reading(shown(path)):
        stream = open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
    with stream:
        yield stream


def unpacked(stream: io.BufferedReader, name: str) -> tuple[io.BufferedReader, str]:
    """The stream without its gzip layer, and what it holds: text, parquet or workbook."""
    with reading(name):
        if stream.peek(2)[:2] == b"\x1f\x8b":
            stream = io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=stream)))
        start = stream.peek(4)[:4]
    if start in _PACKED:
        raise DataError(f"{name}: it is compressed with {_PACKED[start]}. Unpack it, or use gzip.")
    return stream, _SIGNATURES.get(start, "text")


def utf8_chunks(stream: io.BufferedReader, name: str, encoding: str | None, log: Log) -> Iterator[bytes]:
    decoder, line = None, 1
    while True:
        with reading(name):
            chunk = stream.read(CHUNK_BYTES)
            # ASCII says nothing of the encoding, so the question waits for the first chunk that is not.
            if encoding is None and not chunk.isascii():
                chunk += stream.readline(CHUNK_BYTES)
                encoding = _encoding(chunk, name, log)
        if encoding:
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(chunk, final=not chunk).encode()
            except UnicodeError as error:
                line += chunk.count(b"\n", 0, getattr(error, "start", 0))
                raise DataError(
                    f"{name}, line {line}: the text is not valid {encoding}. Name the file's encoding with --encoding."
                ) from None
        if not chunk:
            return
        chunk = text if encoding else chunk
        line += _count_lines(chunk)
        yield chunk


def _count_lines(chunk: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10))


def _encoding(chunk: bytes, name: str, log: Log) -> str:
    from charset_normalizer import from_bytes

    if len(chunk) >= CHUNK_BYTES and (end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))) > 0:
        chunk = chunk[: end + end % 2]  # Whole characters, in UTF-16 too.
    match = from_bytes(chunk, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if match is None:
        raise DataError(f"{name}: it is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")
    if match.encoding == "cp1252":
        log.note(f"{name}: read as Windows-1252. If letters look wrong, use --encoding.")
    return match.encoding


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise UsageError(f"--encoding: {quoted(encoding)} is not a text encoding. Try utf-8 or cp1252.") from None
