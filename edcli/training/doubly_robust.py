"""Each action's gain on each row of an experiment, though the row got only one.

A row's outcome under an action is a forecast, plus, if the row got that action, the forecast's error over the chance
of getting it. That is right on average if either the forecast or the chance is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import Prices, gain_if_negative, gain_if_positive
from edcli.dataset.examples import Effects
from edcli.dataset.observations import Observations
from edcli.dataset.outcomes import CausalDetails, Outcomes
from edcli.numerics.arrays import Array, by_action, constant_rows
from edcli.numerics.weighted import weighted_mean
from edcli.scoring.pricing import expected_spend, priced_gain
from edcli.training.folds import Folds
from edcli.training.forecasts import OutcomeForecast

# It keeps the rows with the least noise from drowning the rest, where their forecast is too sure.
_LEAST_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class CausedGains:
    outcomes: Outcomes
    event: Array  # As in `OutcomeForecast`.
    effects: list[Effects]  # For each action.


def caused_gains(
    seen: Observations,
    forecast: OutcomeForecast,
    propensities: Array,
    folds: Folds,
    prices: Sequence[Prices],
    has_spend: bool,
) -> CausedGains:
    """`propensities` has shape (1 + actions, rows), with the control first, and none near 0."""
    arms, event, chance = _Arms(seen, propensities, folds), forecast.event, forecast.chance
    surprise = seen.amount - np.where(event, forecast.if_positive, forecast.if_negative)
    event_worth = forecast.if_positive - forecast.if_negative
    # Each has shape (1 + actions, rows).
    events = chance + arms.doubly_robust(event - chance, unit=chance * (1 - chance))
    positive_amounts = arms.doubly_robust(surprise * event, unit=chance)
    negative_amounts = arms.doubly_robust(surprise * ~event, unit=1 - chance)

    on_event, on_positive, on_negative = (each[1:] - each[0] for each in (events, positive_amounts, negative_amounts))
    on_amount = on_event * event_worth + on_positive + on_negative
    gain = on_amount + [priced_gain(own, acting, events[0]) for own, acting in zip(prices, events[1:], strict=True)]
    spends = [expected_spend(own, acting) for own, acting in zip(prices, events[1:], strict=True)]
    paid = arms.doubly_robust(seen.paid - weighted_mean(seen.paid, seen.weight), unit=np.ones(len(seen)))
    on_value = on_amount + paid[1:] - paid[0]
    outcomes = Outcomes(
        gain=gain,
        weight=seen.weight,
        idle_cost=constant_rows(0.0, len(seen)),
        event=events[1:],
        spend=by_action(spends) if has_spend else None,
        causal=CausalDetails(seen.given, events[0], effect=on_value if seen.is_value else on_event),
    )

    amount_variance = _amount_variance(surprise, forecast, seen.weight)
    effects = []
    for action, own in enumerate(prices):
        overlap = 1 / (1 / propensities[0] + 1 / propensities[1 + action])
        whole_worth = event_worth + gain_if_positive(own) - gain_if_negative(own)
        variance = chance * (1 - chance) * whole_worth**2 + amount_variance
        precision = overlap / (variance / (weighted_mean(variance, seen.weight) or 1) + _LEAST_VARIANCE)
        effects.append(
            Effects(
                chance=chance,
                amount=seen.amount,
                on_event=on_event[action],
                idle_event=events[0],
                on_positive_amount=on_positive[action],
                on_negative_amount=on_negative[action],
                overlap=overlap,
                precision=precision / weighted_mean(precision, seen.weight),
            )
        )
    return CausedGains(outcomes, event, effects)


def _amount_variance(surprise: Array, forecast: OutcomeForecast, weight: Array) -> Array:
    if_positive, if_negative = (
        weighted_mean(surprise[side] ** 2, weight[side]) if weight[side].any() else 0.0
        for side in (forecast.event, ~forecast.event)
    )
    return np.asarray(forecast.chance * if_positive + (1 - forecast.chance) * if_negative)


class _Arms:
    def __init__(self, seen: Observations, propensities: Array, folds: Folds) -> None:
        self._arm, self._rows, self._weight = seen.arm, np.arange(len(seen)), seen.weight
        self._propensities, self._folds = propensities, folds
        # Only the weighting needs the true chance. The learned ones, which cover every arm, serve the forecast.
        self._own_propensity = propensities[self._arm, self._rows] if seen.propensity is None else seen.propensity

    def doubly_robust(self, error: Array, unit: Array) -> Array:
        """Shape (arms, rows): what a forecast's error would have been in each arm, from the one that was seen."""
        errors = self._expected_by_arm(error, unit)
        surprise = error - errors[self._arm, self._rows]
        errors[self._arm, self._rows] += surprise / self._own_propensity
        return errors

    def _expected_by_arm(self, error: Array, unit: Array) -> Array:
        """Each arm is taken to shift the outcome by a fixed number of units."""
        shifts = self._total_in_other_folds(error) / np.maximum(self._total_in_other_folds(unit), 1e-300)
        shifts = shifts[:, self._folds.of_row]
        # The forecast has in it the shifts of the arms that such a row usually gets.
        return np.asarray((shifts - (shifts * self._propensities).sum(axis=0)) * unit)

    def _total_in_other_folds(self, values: Array) -> Array:
        """Shape (arms, folds), with each arm weighted to stand for all rows."""
        arms, count = len(self._propensities), self._folds.count
        weighted = values * self._weight / self._own_propensity
        totals = np.bincount(self._arm * count + self._folds.of_row, weighted, arms * count).reshape(arms, count)
        return np.asarray(totals @ (1 - np.eye(count)))
