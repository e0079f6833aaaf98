"""The compiled loops of `Encoder`. Each step rounds to float32 as NumPy's does."""

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.jit import kernel, reads, writes

_TILE_ROWS = 2_048
_ROW = reads(np.float32)


@kernel(_ROW, _ROW, _ROW, _ROW, writes(np.float32))
def interpolate(values: Array, knots: Array, knot_ranks: Array, slopes: Array, ranks: Array) -> None:
    segments = np.empty(_TILE_ROWS, np.uint32)
    lowest, highest = knots[0], knots[-1]
    for start in range(0, len(values), _TILE_ROWS):
        tile, tile_ranks = values[start : start + _TILE_ROWS], ranks[start : start + _TILE_ROWS]
        for row in range(len(tile)):
            tile_ranks[row], segments[row] = min(max(tile[row], lowest), highest), 0
        for knot in knots[1:-1]:
            for row in range(len(tile)):
                segments[row] += np.uint32(tile_ranks[row] > knot)
        for row in range(len(tile)):
            segment = segments[row]
            tile_ranks[row] = (tile_ranks[row] - knots[segment]) * slopes[segment] + knot_ranks[segment]
