"""Taking a file out of its compression or its zip archive, and telling its format by its first bytes."""

import importlib
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from edcli.errors import DataError
from edcli.log import Log
from edcli.tables.source import reading_errors
from edcli.words import quoted

Format = Literal["text", "parquet", "workbook"]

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
_TAR_SIGNATURE, _TAR_SIGNATURE_PLACE = b"ustar", 257
_LISTED_MEMBERS = 4


def unpack(stream: io.BufferedReader, name: str, log: Log) -> tuple[io.BufferedReader, Format]:
    """The stream of the table itself, and its format."""
    with reading_errors(name):
        stream = _decompressed(stream, name)
        if stream.peek().startswith(_ZIP_SIGNATURE):
            stream = _decompressed(_unzipped(seekable(stream), name, log), name)
        start = stream.peek()
    if start.startswith(_TAR_SIGNATURE, _TAR_SIGNATURE_PLACE) and b"\0" in start[:_TAR_SIGNATURE_PLACE]:
        raise DataError(f"{name}: it is a tar archive. Unpack it, and name its folder or its files.")
    for kind, signature in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise DataError(f"{name}: {kind} cannot be read. Save the table as CSV or Parquet.")
    return stream, _FORMAT_SIGNATURES.get(start[:4], "text")


def seekable(stream: io.BufferedReader) -> Any:
    """Some formats keep their index at the end, so a pipe has to be read whole."""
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
    """The one table in an archive. A workbook is an archive too, and stays as it is."""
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
