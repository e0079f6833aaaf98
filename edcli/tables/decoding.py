"""From text in any encoding to chunks of UTF-8."""

import codecs
import io
from collections.abc import Iterator

import numpy as np

from edcli.errors import DataError
from edcli.log import Log
from edcli.tables.pauses import Pause, Trickle
from edcli.tables.source import reading_errors

CHUNK_BYTES = 1 << 19
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


def utf8_chunks(
    stream: io.BufferedReader | Trickle, name: str, encoding: str | None, log: Log
) -> Iterator[bytes | Pause]:
    decoder, line = None, 1
    while True:
        with reading_errors(name):
            raw = stream.read(CHUNK_BYTES)
        if isinstance(raw, Pause):
            yield raw
            continue
        # ASCII says nothing of the encoding, so the question waits for the first chunk that is not.
        if encoding is None and not raw.isascii():
            whole_lines = raw[: raw.rfind(b"\n") + 1]
            if whole_lines.isascii() or not isinstance(stream, Trickle):  # There, the rest of a line may take long.
                with reading_errors(name):
                    whole_lines = raw = raw + stream.readline(CHUNK_BYTES)
            encoding = _encoding_of(whole_lines, name, log)
        chunk = raw
        if encoding:
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            try:
                chunk = decoder.decode(raw, final=not raw).encode()
            except UnicodeError as error:
                line += raw.count(b"\n", 0, getattr(error, "start", 0))
                raise DataError(
                    f"{name}, line {line}: the text is not valid {encoding}. Name the file's encoding with --encoding."
                ) from None
        if not raw:
            return
        line += _count_line_feeds(chunk)
        yield chunk


def _count_line_feeds(chunk: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))


def _encoding_of(chunk: bytes, name: str, log: Log) -> str:
    import chardet

    encoding = chardet.detect(chunk, include_encodings=_ENCODINGS, max_bytes=len(chunk))["encoding"]
    if encoding is None:
        raise DataError(f"{name}: it is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")
    if codecs.lookup(encoding).name == "cp1252":
        log.note(f"{name}: read as Windows-1252. If letters look wrong, use --encoding.")
    return encoding
