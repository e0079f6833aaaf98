"""The inputs of the bounds, as far as a model and its data can tell them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from edcli.choices import MissingOutcome
from edcli.dataset.outcomes import Outcomes, Recorded
from edcli.errors import DataError, UsageError
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array, join_rows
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
    mean_stake = max(action.training.mean_stake for action in model.actions if action.loss or not model.loss)
    return [Estimate("mean_stake", mean_stake, "measured", f"on the {model.actions[0].training.rows:,} training rows")]


def estimate_from_data(
    model: FittedModel, data: DataFiles, missing_outcome: MissingOutcome | None, log: Log
) -> list[Estimate]:
    """With several actions, each is the loosest, so that it holds for all."""
    if model.treatment:
        raise UsageError(
            "--data: in an experiment no row shows its own gain, so none can be measured. "
            "Without --data, the mean stake is that of the estimated gains in training."
        )
    gains, weight, expected_gains = _read_gains(model, data, missing_outcome, log)
    by_action = [
        {estimate.assumption: estimate for estimate in _estimates(gain, weight, expected_gain, data.name)}
        for action, gain, expected_gain in zip(model.actions, gains, expected_gains, strict=True)
        if action.loss or not model.loss
    ]
    return [
        replace(estimate, value=_loosest([each[name].value for each in by_action]))
        for name, estimate in by_action[0].items()
        if all(name in each for each in by_action)
    ]


def _loosest(values: list[Any]) -> float | tuple[float, float]:
    """A pair is a range, or an exponent that all share with its constant."""
    if not isinstance(values[0], tuple):
        return float(max(values))
    return min(first for first, _ in values), max(second for _, second in values)


def _estimates(gain: Array, weight: Array, expected_gain: Array, data_name: str) -> list[Estimate]:
    lowest, highest = float(gain.min()), float(gain.max())
    if lowest == highest:
        raise DataError(f"{data_name}: every row has the same gain, so there is nothing to estimate.")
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
    recorded: Recorded
    inputs: ScoringInputs

    def take(self, mask: Array) -> _KnownRows:
        return _KnownRows(self.recorded.take(mask), self.inputs.take(mask))


def _read_gains(
    model: FittedModel, data: DataFiles, missing_outcome: MissingOutcome | None, log: Log
) -> tuple[Array, Array, Array]:
    """Each action's gains, the weights, and each action's expected gains, on the rows that have a weight."""
    gains, weights, expected_gains = [], [], []
    with data.likely_saved_with(model.habits).open(log) as (table, rejects):
        menu = model.menu.with_missing_outcome(missing_outcome)
        outcomes, scorer = OutcomeReader(menu, table, LEVEL_RULES[model.level_rule]), TableScorer(model, table)
        scan = Scan(table, outcomes.needs.union(scorer.needs), rejects)
        for all_rows in scan.blocks(lambda cells: _KnownRows(outcomes.read(cells), scorer.read(cells))):
            rows = all_rows.take(all_rows.recorded.weight > 0)
            assert isinstance(rows.recorded, Outcomes)
            gains.append(rows.recorded.gain)
            weights.append(rows.recorded.weight)
            expected_gains.append(scorer.score(rows.inputs).valued.choice.expected_gain)
    if not sum(map(len, weights)):
        raise DataError(f"{table.name}: there are no rows to estimate from.")
    return join_rows(gains), join_rows(weights), join_rows(expected_gains)
