"""Cutting UTF-8 text into whole records, with their line numbers and cell counts.

Polars pads short rows, invents rows for blank lines and stumbles on stray quotes, so it gets only what passes here. The
checks work on masks that are packed into 64-bit words, which keeps them far cheaper than parsing.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edcli.arrays import Array
from edcli.errors import DataError
from edcli.io.sources import Pause

MAX_RECORD_BYTES = 16_000_000
_QUOTE, _LF, _CR = b'"\n\r'
_ALIGNING_SPACES = re.compile(rb'(?P<quoted>"[^"]*"?)|(?<![^\r\n]) +| +(?=[\r\n])|(?P<kept> ) +')
_LABEL_BYTES = 32
_ONE, _LAST = np.uint64(1), np.uint64(63)


@dataclass(frozen=True, eq=False)
class Records:
    """Well-quoted records that end in LF or CRLF. The arrays have shape (records,)."""

    data: bytes
    starts: Array
    ends: Array
    lines: Array  # The line on which each starts.
    cell_counts: Array
    with_line_breaks: Array  # The indices of those that take several lines.

    def raw(self, record: int) -> bytes:
        """Return a record without its line end."""
        return self.data[self.starts[record] : self.ends[record]].rstrip(b"\r\n")

    def blank(self, separator: str) -> Array:
        """Return the mask of the records that hold no text."""
        filler = b' \t\r\n"\x1a\0' + separator.encode()
        data, is_filler = np.frombuffer(self.data, np.uint8), np.zeros(256, bool)
        is_filler[list(filler)] = True
        # The first two bytes rule out nearly all records, and only the rest are looked at whole.
        is_blank: Array = is_filler[data[self.starts]] & is_filler[data.take(self.starts + 1, mode="clip")]
        is_blank |= self.ends - self.starts == 1
        for record in np.flatnonzero(is_blank).tolist():
            is_blank[record] = not self.raw(record).strip(filler)
        return is_blank

    def starting_with_one_of(self, words: Collection[bytes]) -> Array:
        """Return the mask of the records with one of some words, in any letter case, among their first bytes."""
        data = np.frombuffer(self.data, np.uint8)
        whole = int(self.starts.searchsorted(len(data) - _LABEL_BYTES, "right"))
        mask = np.arange(len(self.starts)) >= whole  # The last few are too near the end to look at in this way.
        if whole and (starts := sliding_window_view(data, _LABEL_BYTES)[self.starts[:whole]]).max() >= ord("A"):
            text = np.bitwise_or(starts, 0x20, out=starts).tobytes()
            for word in filter(text.__contains__, words):
                mask[[found.start() // _LABEL_BYTES for found in re.finditer(word, text)]] = True
        return mask

    def lacking_first_cell(self, separator: str) -> Array:
        """Return the mask of the records that start with a separator, or with a pair of quotes."""
        data = np.frombuffer(self.data, np.uint8)
        first, second = data[self.starts], data.take(self.starts + 1, mode="clip")
        return np.asarray((first == ord(separator)) | ((first == _QUOTE) & (second == _QUOTE)))

    def among(self, texts: Collection[str]) -> Array:
        """Return the mask of the records that repeat one of these lines from the top of the file."""
        data, lengths = np.frombuffer(self.data, np.uint8), self.ends - self.starts
        mask = np.zeros(len(self.ends), bool)
        for line in map(str.encode, texts):
            # The length and a few bytes rule out nearly all records.
            near = np.flatnonzero((lengths == len(line) + 1) | (lengths == len(line) + 2))
            for index in (0, len(line) // 2, len(line) - 1):
                near = near[data[self.starts[near] + index] == line[index]]
            mask[[record for record in near.tolist() if self.raw(record) == line]] = True
        return mask


def cut_records(
    chunks: Iterable[bytes | Pause], separator: str, block_size: int, line: int, name: str, is_aligned: bool = False
) -> Iterator[Records | Pause]:
    """Yield records in blocks of about `block_size` bytes, or all that came before a pause. The first is on `line`."""
    held = [b""]
    new_bytes = 0
    for chunk in itertools.chain(chunks, [None]):
        if chunk is None:
            held.append(b"\n")  # The last line may lack its end.
        elif isinstance(chunk, bytes):
            held.append(chunk)
            new_bytes += len(chunk)
            if new_bytes < block_size:
                continue
        whole_lines, open_line = _split_at_last_line_end(held)
        if is_aligned:
            whole_lines = _ALIGNING_SPACES.sub(rb"\g<quoted>\g<kept>", whole_lines)
        records, open_record, line_count = _find_records(whole_lines, separator, line)
        held, new_bytes = [open_record + open_line], 0
        line += line_count
        too_long = records.lines[records.ends - records.starts > MAX_RECORD_BYTES]
        if len(too_long) or len(held[0]) > MAX_RECORD_BYTES:
            raise DataError(
                f"{name}, line {too_long[0] if len(too_long) else line}: the record is longer than the limit of "
                f"{MAX_RECORD_BYTES // 10**6} MB. Look for a quote that is never closed."
            )
        if len(records.ends):
            yield records
        if isinstance(chunk, Pause):
            yield chunk
    if held[0]:
        raise DataError(f"{name}, line {line}: a quote is never closed. The file may be cut off; export it again.")


def _split_at_last_line_end(chunks: list[bytes]) -> tuple[bytes, bytes]:
    *earlier, last = chunks
    if b"\n" not in last:
        earlier, last = [], b"".join(chunks)
    end = last.rfind(b"\n") + 1
    end = max(end, last.rfind(b"\r", end, -1) + 1)  # A CR at the very end may be half of a CRLF.
    return b"".join([*earlier, last[:end]]), last[end:]


def _find_records(text: bytes, separator: str, first_line: int) -> tuple[Records, bytes, int]:
    """Return the whole records in some lines, the text that is left over, and how many lines the records took."""
    text = without_backslash_quotes(text, separator)
    marks = _Marks(text, separator)
    if not marks.is_well_quoted:
        text = _requoted(text, separator)
        marks = _Marks(text, separator)
    data, ends, lone_returns, separators = marks.data, marks.line_ends + 1, marks.lone_returns, marks.separators
    lines_so_far = np.arange(1, len(ends) + 1)
    if marks.in_quotes is not None:
        separators = separators & ~marks.in_quotes
        ends_a_record = ~are_set(marks.in_quotes, ends - 1)
        ends, lines_so_far = ends[ends_a_record], lines_so_far[ends_a_record]
        lone_returns = lone_returns[~are_set(marks.in_quotes, lone_returns)]
    if len(lone_returns):
        data = data.copy()
        data[lone_returns] = _LF
        text = data.tobytes()
    # One more than there are records: the last is where the rest starts.
    bounds, lines_before = np.append(0, ends), np.append(0, lines_so_far)
    cell_counts = np.diff(count_before(separators, bounds)) + 1
    with_line_breaks = np.flatnonzero(np.diff(lines_before) > 1)
    records = Records(
        text[: bounds[-1]], bounds[:-1], ends, first_line + lines_before[:-1], cell_counts, with_line_breaks
    )
    return records, text[bounds[-1] :], int(lines_before[-1])


class _Marks:
    """The positions of the line ends, separators and quoted spans in some lines."""

    def __init__(self, text: bytes, separator: str) -> None:
        self.data = data = np.frombuffer(text, np.uint8)
        mask = np.empty(len(data), bool)  # Reusing its memory saves time.

        def bits_of(byte: int) -> Array:
            return as_bits(np.equal(data, byte, out=mask))

        returns = np.flatnonzero(np.equal(data, _CR, out=mask)) if b"\r" in text else np.empty(0, int)
        self.lone_returns = returns[data.take(returns + 1, mode="clip") != _LF]
        np.equal(data, _LF, out=mask)[self.lone_returns] = True
        self.line_ends = np.flatnonzero(mask)
        self.in_quotes: Array | None = None  # From each opening quote to just before its closing one.
        self.is_well_quoted = True
        if b'"' not in text:
            self.separators = bits_of(ord(separator))
            return
        mask[returns] = True
        breaks, quotes, self.separators = as_bits(mask), bits_of(_QUOTE), bits_of(ord(separator))
        self.in_quotes = after_an_odd_count(quotes)
        may_touch_quote = breaks | quotes | self.separators
        opens_within_cell = quotes & self.in_quotes & one_later(~may_touch_quote)
        goes_on_after_closing = one_later(quotes & ~self.in_quotes) & ~may_touch_quote
        self.is_well_quoted = not (opens_within_cell | goes_on_after_closing).any()


def without_backslash_quotes(text: bytes, separator: str) -> bytes:
    """Double the quotes that Spark and MySQL put a backslash before, in cells that are not well quoted as they are."""
    if b"\\" not in text or b'\\"' not in text:  # The first search is far the faster.
        return text
    edge = re.escape(separator) + r"\r\n"
    on_one_line, escaped, on_many_lines = r'(?:[^"\r\n]++|"")*+', r'(?:[^"\\\r\n]++|\\.)*+', r'(?:[^"]++|"")*+'
    cells = rf'(?<![^{edge}])"(?:{on_one_line}"(?=[{edge}])|(?P<escaped>{escaped})"(?=[{edge}])|{on_many_lines}")'

    def doubled(cell: re.Match[bytes]) -> bytes:
        if cell["escaped"] is None:
            return cell[0]
        return b'"' + re.sub(rb'\\(["\\])', rb"\1", cell["escaped"]).replace(b'"', b'""') + b'"'

    return re.sub(cells.encode(), doubled, text)


def _requoted(text: bytes, separator: str) -> bytes:
    """Drop the padding around quoted cells, and quote cells such as 5" disk."""
    edge = re.escape(separator) + r"\r\n"
    padding = "" if separator == " " else " *"
    opened = r'"(?:[^"]++|"")*+'
    cell_start = rf"(?<![^{edge}])"
    closed = rf'{padding}(?P<closed>{opened}"){padding}(?=[{edge}])'
    still_open = rf"(?P<still_open>{padding}{opened}\Z)"
    bare = rf'(?P<bare>[^"{edge}]*+"[^{edge}]*+)'

    def well_quoted(cell: re.Match[bytes]) -> bytes:
        return cell["closed"] or cell["still_open"] or b'"' + cell["bare"].replace(b'"', b'""') + b'"'

    return re.sub(f"{cell_start}(?:{closed}|{still_open}|{bare})".encode(), well_quoted, text)


# Masks over a text's bytes, in words of 64 bits.


def as_bits(mask: Array) -> Array:
    """Pack a mask into words, with one to spare."""
    packed = np.packbits(mask, bitorder="little")
    return np.append(packed, np.zeros(16 - len(packed) % 8, np.uint8)).view("<u8")


def are_set(words: Array, positions: Array) -> Array:
    """Return whether the bit at each position is set."""
    word, bit = np.divmod(positions, 64)
    return np.asarray(words[word] >> bit.astype(np.uint64) & _ONE == _ONE)


def count_before(words: Array, positions: Array) -> Array:
    """Count the bits that are set before each position."""
    up_to_word_end = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word, bit = np.divmod(positions, 64)
    from_position_on = np.bitwise_count(words[word] >> bit.astype(np.uint64))
    return np.asarray(up_to_word_end[word] - from_position_on)


def one_later(words: Array) -> Array:
    """Move each bit to the next position."""
    moved = words << _ONE
    moved[1:] |= words[:-1] >> _LAST
    return np.asarray(moved)


def after_an_odd_count(words: Array) -> Array:
    """Mark the positions up to which, themselves included, an odd number of bits is set."""
    is_odd = words.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        is_odd ^= is_odd << np.uint64(shift)
    flips_next_word = np.bitwise_xor.accumulate(is_odd >> _LAST)
    is_odd[1:] ^= np.uint64(0) - flips_next_word[:-1]
    return is_odd
