"""From a path to the bytes or the text of a table: opening, unpacking and decoding.

A path is only ever a local file or a pipe, which is opened here and never by a library. This is also the one place
where a table's bytes become text: chardet names the encoding, and its codec decodes them.
"""

import codecs
import hashlib
import importlib
import io
import os
import re
import select
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

import numpy as np

from edcli.errors import DataError, UsageError, no_temporary_room
from edcli.io.paths import can_reopen, reading_errors, source_name
from edcli.log import Log
from edcli.stored import Count, Stored
from edcli.text import mention, quoted

Format = Literal["text", "parquet", "workbook"]

CHUNK_BYTES = 1 << 19
_COPY_MEMORY_BYTES = 32_000_000
# A pause comes once the waits since the last one add up to this. So a writer that keeps us busy never causes one.
_MOST_WAITING_SECONDS = 0.25
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_BOM = "\ufeff"

_ZIP_SIGNATURE = b"PK\x03\x04"
_FORMAT_SIGNATURES: dict[bytes, Format] = {
    b"PAR1": "parquet",
    _ZIP_SIGNATURE: "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}
# For each kind of compression: its first bytes, and the module whose `open` undoes it.
_COMPRESSIONS = {
    "gzip": (rb"\x1f\x8b", "gzip"),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", "bz2"),
    "xz": (rb"\xfd7zXZ", "lzma"),
    "zstd": (
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    ),
}
_OTHER_FORMATS = {"Feather or Arrow": rb"ARROW1\0", "JSON": rb'\s*\[?\s*\{\s*"[^"\n]*"\s*:'}
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
_TABLE_NAME = re.compile(r"\.(csv|tsv|psv|tab|dat|data|parquet|xlsx?)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_TAR_SIGNATURE, _TAR_SIGNATURE_OFFSET = b"ustar", 257
_LISTED_MEMBERS = 4


@dataclass(frozen=True)
class Origin:
    """Where some rows come from, as messages name it, and the log that takes those messages."""

    name: str
    log: Log
    is_text: bool = False
    is_sheet: bool = False  # A sheet is read as text, but has rows and not lines.
    is_file: bool = True  # A caller's frame is not, and its rows count from 0.
    index: int = 0  # The file's index among those of its table.

    def at(self, line: int) -> str:
        """Name a line or a row for a message, as in `loans.csv, line 7`."""
        if not self.is_file:
            return f"{self.name}, position {line}"
        return f"{self.name}, {'line' if self.is_text and not self.is_sheet else 'row'} {line}"


class FileRecord(Stored, frozen=True):
    """What a model or a report records of an input file."""

    name: str
    rows: Count | None  # It includes rejected and dropped rows. None for a model's file.
    sha256: str | None  # Of the bytes as stored. None for a frame, or a pipe that could be read only once.


# Opening a file or a pipe.


@contextmanager
def open_source(path: str, copy: IO[bytes] | None = None) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for `-`. If a `copy` from `copy_of` is given, read that from its start."""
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
    """Copy all that a pipe holds, so that it can be read twice. The copy has no name, so it is never left behind."""
    with tempfile.SpooledTemporaryFile(_COPY_MEMORY_BYTES) as copy:
        with open_source(path) as stream, reading_errors(source_name(path)):
            while chunk := stream.read(1 << 20):
                try:
                    copy.write(chunk)
                except OSError as error:
                    raise no_temporary_room(error) from None
        yield cast(IO[bytes], copy)


def sha256_of(path: str, copy: IO[bytes] | None = None) -> str | None:
    """Hash a file's bytes. Return None for a pipe with no copy."""
    if not (copy or can_reopen(path)):
        return None
    with open_source(path, copy) as stream, reading_errors(source_name(path)):
        return hashlib.file_digest(stream, "sha256").hexdigest()


class _Stream(io.RawIOBase):
    """A file that is read straight through. If it is a non-blocking pipe, reading waits for the writer."""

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


class Pause:
    """A marker among chunks or records, which says that no more will come for the moment."""


class Trickle:
    """A slow pipe, which passes on what has come once the reader has had to wait for a while.

    The stream has to be that of the descriptor itself, and not of what is unpacked from it.
    """

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream
        self._waited: float | None = None  # None while nothing has come since the last pause.

    def read(self, size: int) -> bytes | Pause:
        """Read `size` bytes, or fewer just before a pause or at the end."""
        pieces: list[bytes] = []
        while size and self._has_more_soon():
            if not (piece := self._stream.read1(size)):
                return b"".join(pieces)
            pieces.append(piece)
            size -= len(piece)
        if pieces:
            return b"".join(pieces)
        self._waited = None
        return Pause()

    def readline(self, size: int) -> bytes:
        """Read a line without the buffer, since `select` could not see what was left in that."""
        return cast(io.RawIOBase, self._stream.raw).readline(size)

    def _has_more_soon(self) -> bool:
        if self._waited is None:  # With nothing to pass on, the wait may be as long as it takes.
            self._waited = 0.0
            return True
        if self._waited >= _MOST_WAITING_SECONDS:
            return False
        start = time.monotonic()
        is_ready = bool(select.select([self._stream], [], [], _MOST_WAITING_SECONDS - self._waited)[0])
        self._waited = self._waited + time.monotonic() - start if is_ready else _MOST_WAITING_SECONDS
        return is_ready


def may_trickle(stream: io.BufferedReader) -> bool:
    """Return whether the stream comes straight from a pipe, on a system that can tell when more has come."""
    return os.name == "posix" and isinstance(stream.raw, _Stream)


# Unpacking.


def unpack(stream: io.BufferedReader, name: str, log: Log) -> tuple[io.BufferedReader, Format]:
    """Take a table out of its compression or its zip archive, and tell its format by its first bytes."""
    with reading_errors(name):
        stream = _decompressed(stream, name)
        if stream.peek().startswith(_ZIP_SIGNATURE):
            stream = _decompressed(_unzipped(seekable(stream), name, log), name)
        start = stream.peek()
    if start.startswith(_TAR_SIGNATURE, _TAR_SIGNATURE_OFFSET) and b"\0" in start[:_TAR_SIGNATURE_OFFSET]:
        raise DataError(f"{name}: it is a tar archive. Unpack it, and name its folder or its files.")
    for kind, signature in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise DataError(f"{name}: {kind} cannot be read. Save the table as CSV or Parquet.")
    return stream, _FORMAT_SIGNATURES.get(start[:4], "text")


def seekable(stream: io.BufferedReader) -> Any:
    """Return a file that can seek, for a format that keeps its index at the end. A pipe has to be read whole."""
    if not stream.seekable():
        return io.BytesIO(stream.read())
    stream.raw.seek(0, os.SEEK_SET)  # Polars moves the descriptor itself, which a buffer would not notice.
    return stream.raw


def _decompressed(stream: io.BufferedReader, name: str) -> io.BufferedReader:
    for kind, (signature, module) in _COMPRESSIONS.items():
        if re.match(signature, stream.peek()):
            return io.BufferedReader(_Unpacking(importlib.import_module(module).open(stream), name, kind))
    return stream


def _unzipped(file: Any, name: str, log: Log) -> io.BufferedReader:
    """Open the one table in an archive. A workbook is an archive too, and stays as it is."""
    import zipfile

    with _unpacking_errors(name, "zip or workbook"):
        archive = zipfile.ZipFile(file)
    if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
        file.seek(0)
        return io.BufferedReader(file)
    members = [member for member in archive.namelist() if not re.search(r"(^|/)[._]|/$", member)]
    tables = [member for member in members if _TABLE_NAME.search(member)] or members
    if len(tables) != 1:
        listed = ", ".join(map(quoted, tables[:_LISTED_MEMBERS]))
        held = f"{len(tables):,} files, such as {listed}" if tables else "no file"
        raise DataError(f"{name}: the archive holds {held}. Unpack it, and name its folder or its files.")
    if archive.getinfo(tables[0]).flag_bits & 1:
        raise DataError(f"{name}: the archive has a password. Unpack it first.")
    if len(members) > 1:
        log.note(f"{name}: read {quoted(tables[0])}, of the {len(members):,} files in it.")
    with _unpacking_errors(name, "zip"):
        return io.BufferedReader(_Unpacking(archive.open(tables[0]), name, "zip"))


class _Unpacking(io.RawIOBase):
    """A stream that is being decompressed, and whose errors become messages."""

    def __init__(self, file: Any, name: str, kind: str) -> None:
        self._file, self._name, self._kind = file, name, kind

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _unpacking_errors(self._name, self._kind):
            return int(self._file.readinto(buffer))


@contextmanager
def _unpacking_errors(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except NotImplementedError:
        raise DataError(f"{name}: its kind of {kind} compression cannot be read. Unpack it first.") from None
    except Exception:  # Each library has errors of its own, and they share no base.
        raise DataError(f"{name}: the {kind} data is damaged or cut off. Copy or export the file again.") from None


# Decoding.


def utf8_chunks(
    stream: io.BufferedReader | Trickle, name: str, encoding: str | None, log: Log
) -> Iterator[bytes | Pause]:
    """Decode a stream, and yield its text as chunks of UTF-8, without byte-order marks.

    With no `encoding`, it is detected from the first chunk that is not ASCII, since ASCII says nothing of it.
    """
    decoder, line, starts_line = None, 1, True
    while True:
        with reading_errors(name):
            raw = stream.read(CHUNK_BYTES)
        if isinstance(raw, Pause):
            yield raw
            continue
        if encoding is None and not raw.isascii():
            # Only whole lines are sure to hold whole characters. In a slow pipe, the rest of a line may take long.
            whole_lines = raw[: raw.rfind(b"\n") + 1]
            if whole_lines.isascii() or not isinstance(stream, Trickle):
                with reading_errors(name):
                    whole_lines = raw = raw + stream.readline(CHUNK_BYTES)
            encoding = _encoding_of(whole_lines, name, log)
        if encoding is None:
            chunk = raw
        else:
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(raw, final=not raw)
            except UnicodeError as error:
                line += raw.count(b"\n", 0, getattr(error, "start", 0))
                raise DataError(
                    f"{name}, line {line}: the text is not valid {encoding}. Name the file's encoding with "
                    f"{mention('--encoding')}."
                ) from None
            chunk = without_boms(text, starts_line).encode()
        if not raw:
            return
        line += _count_line_feeds(chunk)
        starts_line = chunk.endswith((b"\n", b"\r")) if chunk else starts_line
        yield chunk


def without_boms(text: str, starts_line: bool = True) -> str:
    """Drop the byte-order mark from the start of each line. Files that were joined with `cat` have several."""
    if _BOM not in text:
        return text
    text = text.replace("\n" + _BOM, "\n").replace("\r" + _BOM, "\r")
    return text.removeprefix(_BOM) if starts_line else text


def _encoding_of(chunk: bytes, name: str, log: Log) -> str:
    import chardet

    encoding = chardet.detect(chunk, include_encodings=_ENCODINGS, max_bytes=len(chunk))["encoding"]
    if encoding is None:
        raise DataError(
            f"{name}: it is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with {mention('--encoding')}."
        )
    if codecs.lookup(encoding).name == "cp1252":
        log.note(f"{name}: read as Windows-1252. If letters look wrong, use {mention('--encoding')}.")
    return encoding


def _count_line_feeds(chunk: bytes) -> int:
    """Count line feeds, several times faster than `bytes.count` does."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
