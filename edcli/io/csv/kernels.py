"""The compiled loop that reads numbers from checked records. Indices into the text are unsigned, which is faster."""

import numpy as np

from edcli.arrays import Array
from edcli.jit import inlined, kernel, number, reads, writes

# The slots of the columns that are not read as numbers.
COPIED, SKIPPED = -1, -2
# The flags of a column that is read as numbers: it has blank cells, or cells that the loop cannot read.
HAS_BLANKS, HAS_OTHERS = 1, 2
_LF, _CR, _QUOTE, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _SMALL_E, _CAPITAL_E = b'\n\r"-+.09eE'
# So many digits, and these powers, are exact as floats. One product or quotient of the two is then the nearest float.
_MOST_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_ONE = np.uint64(1)


@inlined
def _digits(data: Array, index: np.uint64, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Read a run of digits. Return where it ends, and `value` with the digits appended."""
    while _ZERO <= data[index] <= _NINE:
        value = value * np.uint64(10) + np.uint64(data[index] - _ZERO)
        index += _ONE
    return index, value


@inlined
def _value(is_negative: bool, mantissa: np.uint64, digits: np.int64, power: np.int64) -> float:
    """Return ±mantissa × 10^power, or NaN unless that is sure to be the nearest float."""
    if not (0 < digits <= _MOST_DIGITS and abs(power) < len(_POWERS_OF_TEN)):
        return np.nan
    whole, scale = np.float64(np.int64(mantissa)), _POWERS_OF_TEN[np.uint64(abs(power))]
    return float((whole * scale if power > 0 else whole / scale) * (1.0 - 2.0 * is_negative))


@inlined
def _number(data: Array, start: np.uint64) -> tuple[np.uint64, float]:
    """Read a plain number. Return where it ends, and its value, which is NaN unless it is surely the nearest float."""
    is_negative = data[start] == _MINUS
    first_digit = start + np.uint64(is_negative)
    end, mantissa = _digits(data, first_digit, np.uint64(0))
    digits, power = np.int64(end - first_digit), np.int64(0)
    if data[end] == _POINT:
        first_decimal = end + _ONE
        end, mantissa = _digits(data, first_decimal, mantissa)
        power = -np.int64(end - first_decimal)
        digits -= power
    if data[end] == _SMALL_E or data[end] == _CAPITAL_E:
        sign = data[end + _ONE]
        first_of_exponent = end + _ONE + np.uint64(sign in (_MINUS, _PLUS))
        end, exponent = _digits(data, first_of_exponent, np.uint64(0))
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
        if not 0 < end - first_of_exponent <= 2:
            return end, np.nan
    return end, _value(is_negative, mantissa, digits, power)


@inlined
def _after_currency(data: Array, start: np.uint64, spelling: Array) -> np.uint64:
    """Return where the spelling's currency ends, or `start` if it is not there."""
    end = start
    for index in range(2, len(spelling)):
        if not spelling[index]:
            break
        if data[end] != spelling[index]:
            return start
        end += _ONE
    return end


@inlined
def _amount(data: Array, start: np.uint64, separator: np.uint8, spelling: Array) -> tuple[np.uint64, float]:
    """Read an amount such as "-$1,234.50", with its quotes, as `_number` reads a plain number."""
    is_quoted = data[start] == _QUOTE
    is_negative = data[start + np.uint64(is_quoted)] == _MINUS
    first_digit = _after_currency(data, start + np.uint64(is_quoted) + np.uint64(is_negative), spelling)
    end, mantissa = _digits(data, first_digit, np.uint64(0))
    digits, power = np.int64(end - first_digit), np.int64(0)
    if not digits:  # In kr.50, the point belongs to the currency.
        return end, np.nan
    may_have_thousands = digits <= 3 and data[first_digit] != _ZERO
    while may_have_thousands and data[end] == spelling[1] and (is_quoted or data[end] != separator):
        group_start = end + _ONE
        end, mantissa = _digits(data, group_start, mantissa)
        digits += 3
        if end - group_start != 3:
            return end, np.nan
    if data[end] == spelling[0] and (is_quoted or data[end] != separator):
        first_decimal = end + _ONE
        end, mantissa = _digits(data, first_decimal, mantissa)
        power = -np.int64(end - first_decimal)
    if is_quoted and data[end] != _QUOTE:
        return end, np.nan
    return end + np.uint64(is_quoted), _value(is_negative, mantissa, digits - power, power)


@inlined
def _ends_cell(byte: np.uint8, separator: np.uint8) -> bool:
    return bool((byte == separator) | (byte == _LF) | (byte == _CR))


@inlined
def _end_of_cell(data: Array, index: np.uint64, separator: np.uint8) -> np.uint64:
    is_quoted = False
    while is_quoted or not _ends_cell(data[index], separator):
        is_quoted ^= data[index] == _QUOTE
        index += _ONE
    return index


@kernel(
    *(reads(np.uint8), reads(np.int64), number(np.uint8), reads(np.int64), reads(np.uint8, 2)),
    *(writes(np.float64, 2), writes(np.uint8), writes(np.uint8)),
)
def split_rows(
    data: Array,
    row_starts: Array,
    separator: np.uint8,
    slots: Array,
    spellings: Array,
    numbers: Array,
    flags: Array,
    copies: Array,
) -> int:
    """Read some columns of each row into `numbers`, and copy others to `copies`. Return the length of the copies.

    Each row has to have a cell for each of the `slots`, to be well quoted, and to end in a line feed. A column's slot
    is COPIED, SKIPPED, or its index in `spellings`, `numbers` and `flags`. The copies are rows in which each cell is
    followed by the separator.

    A spelling is a decimal mark, a mark between thousands and a currency, and then zeros. Plain numbers have none.
    """
    length = np.uint64(0)
    for row in range(len(row_starts)):
        start = np.uint64(row_starts[row])
        for signed_slot in slots:
            if signed_slot >= 0:
                slot = np.uint64(signed_slot)
                if spellings[slot, 0]:
                    end, value = _amount(data, start, separator, spellings[slot])
                else:
                    end, value = _number(data, start)
                numbers[slot, row] = value
                if np.isnan(value) or not _ends_cell(data[end], separator):
                    end = _end_of_cell(data, start, separator)
                    flags[slot] |= HAS_BLANKS if end == start else HAS_OTHERS
            else:
                end = _end_of_cell(data, start, separator)
                if signed_slot == COPIED:
                    for index in range(start, end):
                        copies[length] = data[index]
                        length += _ONE
                    copies[length] = separator
                    length += _ONE
            start = end + _ONE
        copies[length] = _LF
        length += _ONE
    return int(length)
