"""A mask over a text's bytes, in words of 64. Working on those keeps the checks far cheaper than parsing."""

import numpy as np

from edcli.numerics.arrays import Array

_ONE, _LAST = np.uint64(1), np.uint64(63)


def as_bits(mask: Array) -> Array:
    """With a word to spare."""
    packed = np.packbits(mask, bitorder="little")
    return np.append(packed, np.zeros(16 - len(packed) % 8, np.uint8)).view("<u8")


def are_set(words: Array, positions: Array) -> Array:
    word, bit = np.divmod(positions, 64)
    return np.asarray(words[word] >> bit.astype(np.uint64) & _ONE == _ONE)


def count_before(words: Array, positions: Array) -> Array:
    """How many bits are set before each position."""
    up_to_word_end = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word, bit = np.divmod(positions, 64)
    from_position_on = np.bitwise_count(words[word] >> bit.astype(np.uint64))
    return np.asarray(up_to_word_end[word] - from_position_on)


def one_later(words: Array) -> Array:
    """Each bit, at the next position."""
    moved = words << _ONE
    moved[1:] |= words[:-1] >> _LAST
    return np.asarray(moved)


def after_an_odd_count(words: Array) -> Array:
    """The positions up to which, themselves included, an odd number of bits is set."""
    is_odd = words.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        is_odd ^= is_odd << np.uint64(shift)
    flips_next_word = np.bitwise_xor.accumulate(is_odd >> _LAST)
    is_odd[1:] ^= np.uint64(0) - flips_next_word[:-1]
    return is_odd
