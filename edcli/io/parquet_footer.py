"""The schema in a Parquet file's footer, from which the types that Polars cannot read are taken out.

Such a type is only a label on plain bytes. Without it Polars reads the bytes, and `parquet.py` converts them.
The footer is in Thrift's compact protocol, and the numbers here are those of `parquet.thrift`.
"""

import base64
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from edcli.errors import no_temporary_room

MAGIC = b"PAR1"
# Thrift's types. A boolean field has its value in its type.
_BOOLEANS, _BYTE, _INTEGERS, _BINARY, _LIST, _STRUCT = (1, 2), 3, (4, 5, 6), 8, 9, 12
# The field of the footer that has the schema, and the fields of each of its elements.
_SCHEMA = 2
_NAME, _CHILDREN, _CONVERTED_TYPE, _SCALE, _PRECISION, _LOGICAL_TYPE = 4, 5, 6, 7, 8, 10
_INTERVAL = 21  # A converted type.
_VARIANT = 16  # A logical type. Polars refuses a whole file for one that it does not know, and this is the first.
_MOST_DIGITS = 38
# A key of the footer's metadata, up to the length of its value. That value is a FlatBuffer in base 64.
_ARROW_SCHEMA = re.compile(rb"ARROW:schema\x18(?=[\x80-\xff]*[\x00-\x7f]/////)")
# The slots of Arrow's tables that lead to a time zone, and the type that has one, as in `Schema.fbs`.
_HEADER, _FIELDS, _TYPE_KIND, _TYPE, _PARTS, _ZONE, _TIMESTAMP = 2, 1, 2, 3, 5, 1, 10


@dataclass
class OddTypes:
    """The columns of a file whose types Polars cannot read, and a footer without those types."""

    intervals: list[str] = field(default_factory=list)
    variants: list[str] = field(default_factory=list)
    decimal_scales: dict[str, int] = field(default_factory=dict)  # Of the decimals that have too many digits.
    plain_footer: bytes | None = None  # None if the file's own will do.
    footer_start: int = 0


def find_odd_types(file: IO[bytes], can_read_zone: Callable[[str], bool]) -> OddTypes:
    """Read a file's schema. Raise `ValueError` or `LookupError` if its footer is damaged."""
    end = file.seek(-8, os.SEEK_END)
    length = int.from_bytes(file.read(4), "little")
    if file.read(4) != MAGIC or length > end:
        raise ValueError("There is no footer.")
    odd = OddTypes(footer_start=file.seek(end - length))
    footer = _Thrift(file.read(length))
    kept, kept_from = [], 0
    for element, starts, is_column in _schema_elements(footer):
        is_interval = element.get(_CONVERTED_TYPE) == _INTERVAL
        is_wide = element.get(_PRECISION, 0) > _MOST_DIGITS
        logical_type = max(element.get(_LOGICAL_TYPE, ()), default=0)
        if not (is_interval or is_wide or logical_type >= _VARIANT):
            continue
        # The fields from the type on are left out, up to the byte that ends the element.
        kept.append(footer.data[kept_from : min(start for key, start in starts.items() if key >= _CONVERTED_TYPE)])
        kept_from = footer.position - 1
        name = element[_NAME].decode()
        if is_column and is_interval:
            odd.intervals.append(name)
        elif is_column and is_wide:
            odd.decimal_scales[name] = element.get(_SCALE, 0)
        elif is_column and logical_type == _VARIANT:
            odd.variants.append(name)
    plain = b"".join([*kept, footer.data[kept_from:]])
    if key := _ARROW_SCHEMA.search(plain):
        encoded = _Thrift(plain[key.end() :]).value(_BINARY)
        plain = plain.replace(encoded, _without_odd_zones(encoded, can_read_zone))
    odd.plain_footer = None if plain == footer.data else plain
    return odd


def _without_odd_zones(encoded: bytes, can_read_zone: Callable[[str], bool]) -> bytes:
    """Put UTC, in which times are stored anyway, in place of the zones of Arrow's schema that cannot be read."""
    data = bytearray(base64.b64decode(encoded))

    def number(at: int, size: int = 4) -> int:
        return int.from_bytes(data[at : at + size], "little", signed=size == 4)

    def slot(table: int, index: int) -> int:
        slots, entry = table - number(table), 4 + 2 * index
        offset = number(slots + entry, 2) if table and entry < number(slots, 2) else 0
        return offset and table + offset

    def target(at: int) -> int:
        return at and at + max(number(at), 1)

    def mend(fields: int) -> None:
        for index in range(min(number(fields), len(data)) if fields else 0):
            column = target(fields + 4 + 4 * index)
            mend(target(slot(column, _PARTS)))
            kind, zone = slot(column, _TYPE_KIND), target(slot(target(slot(column, _TYPE)), _ZONE))
            if data[kind] == _TIMESTAMP and zone and not can_read_zone(data[zone + 4 :][: number(zone)].decode()):
                name = b"UTC" if number(zone) >= 3 else b""  # It has to fit into the old name's place.
                data[zone : zone + 5 + len(name)] = len(name).to_bytes(4, "little") + name + b"\0"

    mend(target(slot(target(slot(target(8), _HEADER)), _FIELDS)))
    return base64.b64encode(data)


def closed(footer: bytes) -> bytes:
    """Return a footer with the bytes that follow it at the end of a file."""
    return footer + len(footer).to_bytes(4, "little") + MAGIC


@contextmanager
def copy_with_footer(file: IO[bytes], footer_start: int, footer: bytes) -> Iterator[IO[bytes]]:
    """Make a temporary copy of a file, with another footer."""
    file.seek(0)
    with tempfile.TemporaryFile() as copy:
        try:
            shutil.copyfileobj(file, copy)
            copy.seek(footer_start)
            copy.write(closed(footer))
            copy.truncate()
            copy.seek(0)
        except OSError as error:
            raise no_temporary_room(error) from None
        yield copy


class _Thrift:
    """Some Thrift data, which is read from its start."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def fields(self) -> Iterator[tuple[int, int, int]]:
        """Yield the number, the type and the start of each field of a struct. The caller reads its value."""
        number = 0
        while head := self._byte():
            start = self.position - 1
            number = number + (head >> 4) if head >> 4 else self.value(_INTEGERS[0])
            yield number, head & 15, start

    def list_length(self) -> int:
        length = self._byte() >> 4
        return self._unsigned() if length == 15 else length

    def value(self, kind: int) -> Any:
        if kind in _BOOLEANS:
            return kind == _BOOLEANS[0]
        if kind == _BYTE:
            return self._byte()
        if kind in _INTEGERS:
            zigzag = self._unsigned()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _BINARY:
            length = self._unsigned()
            self.position += length
            return self.data[self.position - length : self.position]
        if kind == _STRUCT:
            return {number: self.value(inner) for number, inner, _ in self.fields()}
        raise ValueError("A schema has no such type.")

    def _byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def _unsigned(self) -> int:
        number = shift = 0
        while (byte := self._byte()) & 128:
            number, shift = number | (byte & 127) << shift, shift + 7
        return number | byte << shift


def _schema_elements(footer: _Thrift) -> Iterator[tuple[dict[int, Any], dict[int, int], bool]]:
    """Yield each element's fields, where each of them starts, and whether it is a column and not a part of one."""
    for number, kind, _ in footer.fields():
        if (number, kind) == (_SCHEMA, _LIST):
            break
        footer.value(kind)
    parts_to_come = 0
    for index in range(footer.list_length()):
        element, starts = {}, {}
        for number, kind, start in footer.fields():
            element[number], starts[number] = footer.value(kind), start
        if index:  # The first is the root, whose children are the columns.
            yield element, starts, not parts_to_come
            parts_to_come = max(parts_to_come - 1, 0) + element.get(_CHILDREN, 0)
