"""Cutting UTF-8 text into whole records, with their line numbers and cell counts.

Polars pads short rows, invents rows for blank lines and stumbles on stray quotes. It gets only what passes here.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edcli.errors import DataError
from edcli.numerics.arrays import Array

MAX_RECORD_BYTES = 16_000_000
_QUOTE, _LF, _CR = b'"\n\r'


@dataclass(frozen=True)
class Records:
    """Records that end in LF or CRLF and are quoted by the book."""

    data: bytes
    starts: Array
    ends: Array
    lines: Array
    cells: Array

    def raw(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].rstrip(b"\r\n")

    def blank(self, separator: str) -> Array:
        filler = b' \t\r\n"\x1a\0' + separator.encode()
        data = np.frombuffer(self.data, np.uint8)
        is_filler = np.zeros(256, bool)
        is_filler[list(filler)] = True
        blank: Array = is_filler[data[self.starts]] & is_filler[data.take(self.starts + 1, mode="clip")]
        blank |= self.ends - self.starts == 1
        for row in np.flatnonzero(blank).tolist():
            blank[row] = not self.raw(row).strip(filler)
        return blank


def cut(chunks: Iterable[bytes], separator: str, size: int, line: int, name: str) -> Iterator[Records]:
    """Blocks of about `size` bytes. The first record is on `line`."""
    held: list[bytes] = []
    length, source, more = 0, iter(chunks), True
    while more:
        chunk = next(source, None)
        more = chunk is not None
        held.append(b"\n" if chunk is None else chunk)
        length += len(held[-1])
        if more and length < size:
            continue
        last = held.pop()
        if b"\n" not in last:
            held, last = [], b"".join([*held, last])
        # A CR at the very end may be half of a CRLF.
        end = last.rfind(b"\n") + 1
        end = max(end, last.rfind(b"\r", end, -1) + 1)
        records, rest, lines = _scan(b"".join([*held, last[:end]]), separator, line)
        held, length = [rest + last[end:]], 0
        too_long = records.lines[records.ends - records.starts > MAX_RECORD_BYTES]
        line += lines
        if len(too_long) or len(held[0]) > MAX_RECORD_BYTES:
            raise DataError(
                f"{name}, line {too_long[0] if len(too_long) else line}: the record is longer than the limit of "
                f"{MAX_RECORD_BYTES // 10**6} MB. Look for a quote that is never closed."
            )
        if len(records.ends):
            yield records
    if held[0]:
        raise DataError(f"{name}, line {line}: a quote is never closed. The file may be cut off; export it again.")


def _scan(text: bytes, separator: str, line: int) -> tuple[Records, bytes, int]:
    """The whole records in some lines, what is left over, and how many lines the records took."""
    quoted = b'"' in text
    if quoted and not _by_the_book(np.frombuffer(text, np.uint8), separator):
        text = _requoted(text, separator)
    data = np.frombuffer(text, np.uint8)
    breaks = data == _LF
    lone = np.empty(0, int)
    if b"\r" in text:
        returns = np.flatnonzero(data == _CR)
        lone = returns[data.take(returns + 1, mode="clip") != _LF]
        breaks[lone] = True
    ends = np.flatnonzero(breaks) + 1
    marks = np.equal(data, ord(separator), out=breaks)
    last_lines = np.arange(1, len(ends) + 1)
    if quoted:
        outside = ~np.logical_xor.accumulate(data == _QUOTE)
        marks &= outside
        real = outside[ends - 1]
        ends, last_lines, lone = ends[real], last_lines[real], lone[outside[lone]]
    if len(lone):
        data = data.copy()
        data[lone] = _LF
        text = data.tobytes()
    starts, first_lines = np.append(0, ends), np.append(0, last_lines)
    cells = np.diff(_count_before(marks, starts)) + 1
    records = Records(text[: starts[-1]], starts[:-1], ends, line + first_lines[:-1], cells)
    return records, text[starts[-1] :], int(first_lines[-1])


def _count_before(marks: Array, positions: Array) -> Array:
    """How many marks lie before each position. Counting 64 at a time keeps this far cheaper than parsing."""
    packed = np.packbits(marks, bitorder="little")
    words = np.append(packed, np.zeros(16 - len(packed) % 8, np.uint8)).view("<u8")
    counts = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word, bit = np.divmod(positions, 64)
    return np.asarray(counts[word] - np.bitwise_count(words[word] >> bit.astype(np.uint64)))


def _by_the_book(data: Array, separator: str) -> bool:
    quotes = np.flatnonzero(data == _QUOTE)
    allowed = np.zeros(256, bool)
    allowed[[_QUOTE, _LF, _CR, ord(separator)]] = True
    # The text ends in a line break, which index -1 puts before a quote at the very start.
    return bool(allowed[data[quotes[::2] - 1]].all() and allowed[data[quotes[1::2] + 1]].all())


def _requoted(text: bytes, separator: str) -> bytes:
    """Drop the padding around quoted cells, and quote cells such as 5" disk."""
    edge, pad = re.escape(separator.encode()) + rb"\r\n", b"" if separator == " " else b" *"
    inside = rb'"(?:[^"]++|"")*+'
    closed, still_open, bare = (
        b'%s(%s")%s(?=[%s])' % (pad, inside, pad, edge),
        pad + inside + rb"\Z",
        b'[^"%s]*+"[^%s]*+',
    )
    pattern = b"(?<![^%s])(?:%s|(%s)|(%s))" % (edge, closed, still_open, bare % (edge, edge))
    return re.sub(pattern, lambda match: match[1] or match[2] or b'"' + match[3].replace(b'"', b'""') + b'"', text)
