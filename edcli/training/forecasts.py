"""What to expect of each row of an experiment, from models that did not see it: its outcome, and the action it gets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edcli.costs.matrix import no_prices
from edcli.dataset.batch import Batch
from edcli.dataset.examples import Examples
from edcli.dataset.observations import Assignment, Observations
from edcli.dataset.store import FeatureStore
from edcli.log import Log
from edcli.numerics.arrays import Array, constant_rows, logistic
from edcli.numerics.weighted import is_mixed
from edcli.scoring.amounts import score_of
from edcli.training.candidates import Candidate, Validator
from edcli.training.folds import Folds
from edcli.training.methods import learns_both_amounts
from edcli.training.registry import LEARNERS
from edcli.training.samples import draw_sample, validation_size
from edcli.training.settings import Recipe, Settings
from edcli.training.shared_work import SharedWork
from edcli.training.short_list import can_compete

_LEAST_ROWS_TO_BOOST = 200
# The features predict the action if they do so better than its share alone, by so many standard errors.
_STANDARD_ERRORS = 2
_SUREST = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class OutcomeForecast:
    """Whatever was done to the row. The arrays have shape (rows,)."""

    has_two_cases: bool  # As gifts have, most of which are 0. If not, every row counts as having the event.
    event: Array
    chance: Array
    if_positive: Array  # The amount.
    if_negative: Array


class Forecaster:
    """Its models are the same whatever the settings of the fit, since the figures rest on them."""

    def __init__(self, store: FeatureStore, folds: Folds, seed: int, shared: SharedWork, log: Log) -> None:
        self._store, self._folds, self._shared, self._log = store, folds, shared, log
        self._settings = Settings(seed=seed)
        can_boost = len(store) >= _LEAST_ROWS_TO_BOOST and can_compete(LEARNERS["boost"], self._settings, store, log)
        self._learners = ["linear", "boost"] if can_boost else ["linear"]

    def outcome(self, seen: Observations) -> OutcomeForecast:
        self._log.progress("Learning the outcome, whatever was done")
        rows, weight = len(seen), seen.weight
        examples = Examples(self._store, seen.amount, weight, seen.event, no_prices(rows))
        if seen.is_value and not _has_two_cases(replace(examples, gain=seen.outcome)):
            candidates = self._candidates("regression", examples)
            amount = self._blend(candidates, lambda member, batch: member.gain.score(batch), examples, seen.amount)
            return OutcomeForecast(
                False, np.ones(rows, bool), constant_rows(1.0, rows), amount, constant_rows(0.0, rows)
            )
        candidates = self._candidates("two-stage", examples)

        def amount_where(is_counted: Array, part_of: Callable[[Any, Batch], Array]) -> Array:
            return self._blend(candidates, part_of, examples, seen.amount, is_counted)

        return OutcomeForecast(
            has_two_cases=True,
            event=seen.event,
            chance=self._blend(candidates, _chance, examples, seen.event),
            if_positive=amount_where(seen.event, lambda member, batch: member.if_positive.score(batch)),
            if_negative=amount_where(~seen.event, lambda member, batch: member.if_negative.score(batch)),
        )

    def assignment(self, seen: Observations, actions: int, group: Array | None) -> Assignment:
        """Each arm's odds are learned against the largest arm. The rows of a group are one piece of evidence."""
        self._log.progress("Learning who got which action")
        arm, rows = seen.arm, len(seen)
        shares = np.bincount(arm, seen.weight, 1 + actions) / seen.weight.sum()
        odds, largest = np.ones((1 + actions, rows)), shares.argmax()
        for other in np.flatnonzero(np.arange(len(shares)) != largest):
            is_other, weight = arm == other, seen.weight * np.isin(arm, (other, largest))
            examples = Examples(self._store, constant_rows(0.0, rows), weight, is_other, no_prices(rows))
            chance = self._blend(self._candidates("two-stage", examples), _chance, examples, is_other)
            chance = chance.clip(1 - _SUREST, _SUREST)
            odds[other] = chance / (1 - chance)
        learned = odds / odds.sum(axis=0)
        improvement = seen.weight * np.log(learned[arm, np.arange(rows)] / np.maximum(shares[arm], 1e-300))
        if group is not None:
            improvement = np.bincount(np.unique(group, return_inverse=True)[1], improvement)
        if improvement.sum() > _STANDARD_ERRORS * np.linalg.norm(improvement - improvement.mean()) + 1e-9:
            return Assignment(learned, follows_features=True)
        return Assignment(np.broadcast_to(shares[:, None], learned.shape), follows_features=False)

    def _candidates(self, method: str, examples: Examples) -> list[Candidate]:
        sample = draw_sample([examples], validation_size(examples, self._settings), sides=examples.event)
        folds = self._folds.take(sample.rows)
        validator = Validator(self._settings, sample.actions, folds, self._shared, is_fine=True)
        return [validator.candidates(Recipe(method, learner))[0] for learner in self._learners]

    def _blend(
        self,
        candidates: list[Candidate],
        part_of: Callable[[Any, Batch], Array],
        examples: Examples,
        observed: Array,
        is_counted: Array | bool = True,
    ) -> Array:
        """The mixture of the candidates' forecasts that has the least squared error."""

        def forecast(candidate: Candidate) -> Array:
            return self._folds.out_of_fold(lambda fold, batch: part_of(candidate.fold_members[fold], batch), examples)

        first, *others = map(forecast, candidates)
        if not others:
            return first
        step = others[0] - first
        weighted_step = examples.weight * is_counted * step
        share = weighted_step @ (observed - first) / (weighted_step @ step or 1)
        return np.asarray(first + np.clip(share, 0, 1) * step)


def _has_two_cases(values: Examples) -> bool:
    return is_mixed(values.event, values.weight) and not learns_both_amounts(values)


def _chance(member: Any, batch: Batch) -> Array:
    return logistic(score_of(member.log_odds, batch))
