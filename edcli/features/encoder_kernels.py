"""The compiled loops of `Encoder`. Each step rounds to float32 as NumPy's does."""

import numpy as np

from edcli.arrays import Array
from edcli.jit import inlined, kernel, reads, writes

_TILE_ROWS = 2_048
_BY_NUMBER = reads(np.float32, 2)


@inlined
def _interpolate_tile(
    tile: Array, knots: Array, knot_ranks: Array, slopes: Array, ranks: Array, segments: Array
) -> None:
    lowest, highest = knots[0], knots[-1]
    for row in range(len(tile)):
        ranks[row], segments[row] = min(max(tile[row], lowest), highest), 0
    for knot in knots[1:-1]:
        for row in range(len(tile)):
            segments[row] += np.uint32(ranks[row] > knot)
    for row in range(len(tile)):
        segment = segments[row]
        ranks[row] = (ranks[row] - knots[segment]) * slopes[segment] + knot_ranks[segment]


@kernel(_BY_NUMBER, _BY_NUMBER, _BY_NUMBER, _BY_NUMBER, writes(np.float32, 2))
def interpolate(values: Array, knots: Array, knot_ranks: Array, slopes: Array, ranks: Array) -> None:
    """Do what `_interpolate` in encoder.py does, in tiles of rows that fit the cache."""
    segments = np.empty(_TILE_ROWS, np.uint32)
    for number in range(len(values)):
        for start in range(0, values.shape[1], _TILE_ROWS):
            tile, tile_ranks = values[number][start : start + _TILE_ROWS], ranks[number][start : start + _TILE_ROWS]
            _interpolate_tile(tile, knots[number], knot_ranks[number], slopes[number], tile_ranks, segments)
