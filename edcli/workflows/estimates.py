"""The inputs of the bounds, as far as a model and its data can tell them."""

from collections.abc import Iterator

import numpy as np

from edcli.choices import MissingOutcome
from edcli.data.outcomes import OutcomeReader
from edcli.errors import DataError
from edcli.log import Log
from edcli.model.model import BatchReader, Model
from edcli.numerics.arrays import Array, mean, quantiles, spread
from edcli.workflows.evaluate import with_missing
from edcli.workflows.inputs import Input

_BANDS, _BAND_ROWS = 10, 50
# An Assumptions field, its value, its origin, and how it was found.
Estimate = tuple[str, float | tuple[float, float], str, str]


def estimate(model: Model, data: Input | None, missing_outcome: MissingOutcome | None, log: Log) -> Iterator[Estimate]:
    if data is None:
        yield "mean_stake", model.training.mean_stake, "measured", f"on the {model.training.rows:,} training rows"
        return
    gain, weight, expected = _read(model, data, missing_outcome, log)
    if gain.min() == gain.max():
        raise DataError(f"{data.path}: every row has the same gain, so there is nothing to estimate.")
    yield "mean_stake", mean(np.abs(gain), weight), "measured", f"on {len(gain):,} rows"
    yield "range", (float(gain.min()), float(gain.max())), "assumed", "the gains seen; a later row may lie outside"
    bands = min(_BANDS, max(1, len(gain) // _BAND_ROWS))
    band = quantiles(expected, weight, np.arange(1, bands) / bands).searchsorted(expected)
    if variance := max(spread(gain[band == each], weight[band == each]) for each in np.unique(band)) ** 2:
        yield "variance", variance, "assumed", "the most in any band of scores; it may be more for some x"
    near = quantiles(np.abs(expected), weight, np.arange(1, 21) / 20)
    if near[0] > 0:
        mass = max(mean(np.abs(expected) <= reach, weight) / reach for reach in near)
        yield "noise_mass", (0.5, mass), "assumed", "from the model's expected gains, which stand in for the true ones"


def _read(model: Model, data: Input, missing_outcome: MissingOutcome | None, log: Log) -> Array:
    blocks = [np.empty((3, 0))]
    with data.open(log) as (table, rejects):
        outcomes, reader = OutcomeReader(with_missing(model.costs, missing_outcome), table), BatchReader(model, table)
        for cells in table.read(outcomes.numbers | reader.numbers, outcomes.texts | reader.texts, rejects):
            read = outcomes.read(cells)
            batch, sound = reader.read(cells, read.present), cells.sound()
            rows = read.present & (read.weight > 0) & (True if sound is None else sound)
            blocks.append(np.array([read.gain[rows], read.weight[rows], model.scores(batch.take(rows)).gain]))
    columns = np.concatenate(blocks, axis=1)
    if not columns.size:
        raise DataError(f"{table.name}: there are no rows to estimate from.")
    return columns
