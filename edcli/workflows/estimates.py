"""The inputs of the bounds, as far as a model and its data can tell them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edcli.choices import MissingOutcome
from edcli.dataset.outcomes import Outcomes
from edcli.errors import DataError
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import weighted_deviation, weighted_mean, weighted_quantiles
from edcli.spelling import LEVEL_RULES
from edcli.tables.data_files import DataFiles
from edcli.tables.scan import Scan
from edcli.workflows.table_scorer import ScoringInputs, TableScorer

_MOST_BANDS = 10
_BAND_ROWS = 50


@dataclass(frozen=True)
class Estimate:
    assumption: str  # A field of Assumptions.
    value: float | tuple[float, float]
    origin: Literal["measured", "assumed"]
    detail: str


def estimate_from_model(model: FittedModel) -> list[Estimate]:
    facts = model.training
    return [Estimate("mean_stake", facts.mean_stake, "measured", f"on the {facts.rows:,} training rows")]


def estimate_from_data(
    model: FittedModel, data: DataFiles, missing_outcome: MissingOutcome | None, log: Log
) -> list[Estimate]:
    gain, weight, expected_gain = _read_gains(model, data, missing_outcome, log)
    lowest, highest = float(gain.min()), float(gain.max())
    if lowest == highest:
        raise DataError(f"{data.name}: every row has the same gain, so there is nothing to estimate.")
    estimates = [
        Estimate("mean_stake", weighted_mean(np.abs(gain), weight), "measured", f"on {len(gain):,} rows"),
        Estimate("range", (lowest, highest), "assumed", "the gains seen; a later row may lie outside"),
    ]
    if variance := _largest_variance(gain, weight, expected_gain):
        detail = "the most in any band of scores; it may be more for some x"
        estimates.append(Estimate("variance", variance, "assumed", detail))
    if density := _density_near_zero(np.abs(expected_gain), weight):
        detail = "from the model's expected gains, which stand in for the true ones"
        estimates.append(Estimate("noise_mass", (0.5, density), "assumed", detail))
    return estimates


def _largest_variance(gain: Array, weight: Array, expected_gain: Array) -> float:
    bands = min(_MOST_BANDS, max(1, len(gain) // _BAND_ROWS))
    band_of_row = weighted_quantiles(expected_gain, weight, np.arange(1, bands) / bands).searchsorted(expected_gain)
    masks = (band_of_row == band for band in np.unique(band_of_row))
    return max(weighted_deviation(gain[mask], weight[mask]) for mask in masks) ** 2


def _density_near_zero(sizes: Array, weight: Array) -> float | None:
    """The least B for which the share of sizes up to t is at most B·t, at each twentieth. None if many are 0."""
    reaches = weighted_quantiles(sizes, weight, np.arange(1, 21) / 20)
    if reaches[0] <= 0:
        return None
    return float(max(weighted_mean(sizes <= reach, weight) / reach for reach in reaches))


@dataclass(frozen=True, eq=False)
class _KnownRows:
    outcomes: Outcomes
    inputs: ScoringInputs

    def take(self, mask: Array) -> _KnownRows:
        return _KnownRows(self.outcomes.take(mask), self.inputs.take(mask))


def _read_gains(model: FittedModel, data: DataFiles, missing_outcome: MissingOutcome | None, log: Log) -> Array:
    """Shape (3, rows): the gain, the weight and the expected gain of each row that has a weight."""
    blocks = [np.empty((3, 0))]
    with data.likely_saved_with(model.habits).open(log) as (table, rejects):
        costs = model.costs.with_missing_outcome(missing_outcome)
        outcomes, scorer = OutcomeReader(costs, table, LEVEL_RULES[model.level_rule]), TableScorer(model, table)
        scan = Scan(table, outcomes.needs.union(scorer.needs), rejects)
        for all_rows in scan.blocks(lambda cells: _KnownRows(outcomes.read(cells), scorer.read(cells))):
            rows = all_rows.take(all_rows.outcomes.weight > 0)
            expected_gain = scorer.score(rows.inputs).valued.scores.expected_gain
            blocks.append(np.array([rows.outcomes.gain, rows.outcomes.weight, expected_gain]))
    columns = np.concatenate(blocks, axis=1)
    if not columns.size:
        raise DataError(f"{table.name}: there are no rows to estimate from.")
    return columns
