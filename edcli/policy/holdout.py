"""Randomising the decisions, so that what they earn can be measured: --holdout and --explore.

The plan comes first, and no draw changes it. Each row's probability of being acted on follows from the plan. The rows
are then drawn by systematic sampling, which keeps those probabilities exactly, and comes within one row of the expected
count. That is how the limits can hold after the draw.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edcli.arrays import Array, splitmix64
from edcli.batches import Batch
from edcli.costs.expression import number_or_share
from edcli.errors import UsageError
from edcli.log import Log
from edcli.models.outcome_bands import OutcomeBands
from edcli.models.scores import Choice, action_taken, of_action
from edcli.policy.limits import Allocation, CandidateRows
from edcli.text import counted, figure, mention

# Probabilities are whole multiples of one over this, so that their sums are exact.
_UNITS = 10**9
# The draw may pass the expected spend by one row's cost, so the plan leaves that much. A row that costs more than this
# share of the budget is not randomised, or too much would stay unspent.
_LARGEST_SHARE_OF_BUDGET = 0.2
_MOST_EXPLORING = 0.5  # As a share of a limit that binds.


@dataclass(frozen=True)
class Trial:
    """The shares of the rows that get the opposite of the model's choice."""

    holdout: float  # Of those that it picks.
    explore: float  # Of the others.
    seed: int

    @staticmethod
    def as_typed(holdout: str | None, explore: str | None, seed: int) -> Trial | None:
        """Parse the options, or return None if they ask for no trial."""
        if holdout is None and explore is None:
            return None
        trial = Trial(_share(holdout, "--holdout"), _share(explore, "--explore"), seed)
        if trial.holdout + trial.explore > 1 + 1e-12:
            raise UsageError(
                f"{mention('--holdout')} and {mention('--explore')} add up to more than 100%, which would favour the "
                "rows that the model passes over."
            )
        return trial


def _share(text: str | None, flag: str) -> float:
    share = 0.0 if text is None else number_or_share(text, flag)
    if not 0 <= share < 1:
        raise UsageError(f"{mention(flag, text)}: give a share below 100%, such as 10% or 0.1.")
    return share


@dataclass(frozen=True, eq=False)
class Draw(Batch):
    """The plan and the random decisions. The arrays have shape (rows,)."""

    action: Array  # The one that the row gets if it is acted on.
    is_planned: Array
    is_acted: Array
    acting_probability: Array

    @staticmethod
    def as_planned(planned: Array, choice: Choice) -> Draw:
        """Follow a plan, which is a mask of shape (actions, rows), with nothing left to chance."""
        is_planned, action = np.asarray(planned.any(axis=0)), choice.best
        if len(planned) > 1:
            action = np.where(is_planned, action_taken(planned), action)
        return Draw(action, is_planned, is_acted=is_planned, acting_probability=is_planned)

    @property
    def propensity(self) -> Array:
        """The probability of the decision that each row got."""
        return np.where(self.is_acted, self.acting_probability, 1 - self.acting_probability).round(9)


def draw(trial: Trial, allocation: Allocation, candidates: CandidateRows, fingerprint: Array, log: Log) -> Draw:
    """Plan within the limits, and draw the decisions. Each row has to count as one copy."""
    holdout, explore = np.full((2, len(fingerprint)), [[trial.holdout], [trial.explore]])
    spend = None
    if allocation.budget is not None and candidates.spend is not None:
        spend = np.maximum(candidates.spend, 0)
        budget, is_too_dear = _budget_with_margin(allocation.budget, allocation.part, spend)
        allocation = replace(allocation, budget=budget)
        holdout[is_too_dear] = explore[is_too_dear] = 0
        if is_too_dear.any():
            log.note(
                f"Rows that would take over {_LARGEST_SHARE_OF_BUDGET:.0%} of the budget are not randomised: "
                f"{is_too_dear.sum():,}."
            )
    explore = _affordable_exploring(allocation, candidates, spend, holdout, explore, log)
    plan = Draw.as_planned(_plan(allocation, candidates, spend, holdout, explore), candidates.choice)
    action, is_planned = plan.action, plan.is_planned
    units = np.rint(np.where(is_planned, 1 - holdout, explore) * _UNITS).astype(np.int64)

    # The features go into the key, or every list would have its test in the same places, and a single row never.
    position = np.arange(len(fingerprint), dtype=np.uint64)
    key = splitmix64(fingerprint.astype(np.uint64) ^ splitmix64(position + splitmix64(np.array([trial.seed], "u8"))))
    # Where the costs rise once and then fall, the errors in the spend cancel, but for one row's cost.
    by_cost = [] if spend is None else [np.where(is_planned, -1, 1) * of_action(spend, action)]
    order = np.lexsort((key, *by_cost, is_planned, allocation.part))
    is_acted = np.empty(len(order), bool)
    is_acted[order] = _systematic_sample(units[order], key[order], allocation.part[order])
    return Draw(action, is_planned, is_acted, units / _UNITS)


def _budget_with_margin(budget: Array, part: Array, spend: Array) -> tuple[Array, Array]:
    """Return what each part may expect to spend, and the mask of the rows that cost too much to randomise."""
    dearest = spend.max(axis=0)
    highest, lowest = _highest_by(part, dearest, len(budget)), -_highest_by(part, -spend.min(axis=0), len(budget))
    has_one_price = (highest == lowest) & (highest > 0)
    is_too_dear = (dearest > _LARGEST_SHARE_OF_BUDGET * budget[part]) & ~has_one_price[part]
    room = budget - _highest_by(part, dearest * ~is_too_dear, len(budget)).clip(min=0)
    # At one price the budget is a whole number of rows, which the draw cannot pass.
    price = highest[has_one_price]
    room[has_one_price] = np.floor(budget[has_one_price] / price * (1 + 1e-12)) * price
    return room, is_too_dear


def _highest_by(part: Array, values: Array, parts: int) -> Array:
    highest = np.full(parts, -np.inf)
    np.maximum.at(highest, part, values)
    return highest


def _affordable_exploring(
    allocation: Allocation, candidates: CandidateRows, spend: Array | None, holdout: Array, explore: Array, log: Log
) -> Array:
    """Lower the probability of exploring in any part where it would crowd out the plan."""
    part, choice = allocation.part, candidates.choice
    if_unlimited = np.where(choice.decisions.any(axis=0), 1 - holdout, explore)
    factor = np.ones(len(allocation.most_copies))
    uses = (allocation.most_copies, 1), (allocation.budget, 0 if spend is None else of_action(spend, choice.best))
    for limit, use in uses:
        if limit is not None:
            wanted, exploring = (np.bincount(part, each * use, len(limit)) for each in (if_unlimited, explore))
            is_over = (wanted > limit * (1 + 1e-9)) & (exploring > _MOST_EXPLORING * limit)
            factor[is_over] = np.minimum(factor[is_over], _MOST_EXPLORING * limit[is_over] / exploring[is_over])
    lowered = np.asarray(explore * factor[part])
    if factor.min() < 1:
        log.note(
            f"{mention('--explore')} may take at most {_MOST_EXPLORING:.0%} of a limit, so its share is lowered, to "
            f"{lowered.mean():.2%} on average."
        )
        return np.asarray(np.floor(lowered * _UNITS) / _UNITS)
    return lowered


def _plan(
    allocation: Allocation, candidates: CandidateRows, spend: Array | None, holdout: Array, explore: Array
) -> Array:
    """Pick the best rows whose expected use fits the limits, as a mask of shape (actions, rows).

    Exploring is charged on every row. Picking a row then adds only the difference.
    """
    part, parts = allocation.part, len(allocation.most_copies)
    added_rows = _highest_by(part, 1 - holdout - explore, parts).clip(min=1e-30)
    room = (allocation.most_copies - np.bincount(part, explore, parts)).clip(min=0)
    allocation = replace(allocation, most_copies=np.floor((room + 1e-9) / added_rows))
    if allocation.budget is not None and spend is not None:
        exploring = explore * of_action(spend, candidates.choice.best)
        allocation = replace(allocation, budget=(allocation.budget - np.bincount(part, exploring, parts)).clip(min=0))
        candidates = replace(candidates, spend=((1 - holdout) * spend - exploring).clip(min=0))
    return allocation.acted_shares(candidates) > 0


def _systematic_sample(units: Array, key: Array, part: Array) -> Array:
    """Draw each row with its probability in `units`, given rows that are sorted by part.

    The probabilities lie end to end, and the rows drawn are those under a comb with a random start in each part.
    """
    starts = np.flatnonzero(np.diff(part, prepend=-1))
    comb_start = (splitmix64(np.add.reduceat(key, starts)) % np.uint64(_UNITS)).astype(np.int64)
    ends = units.cumsum()
    ends += np.repeat(comb_start - (ends - units)[starts], np.diff(starts, append=len(part)))
    return np.asarray(ends // _UNITS > (ends - units) // _UNITS)


def trial_in_words(
    drawn: Draw, expected_gain: Array, untested_profit: float, bands: Sequence[OutcomeBands | None]
) -> str:
    """Say what a trial should cost, and how closely it will measure. `expected_gain` has shape (actions, rows)."""
    gain, probability, is_planned = of_action(expected_gain, drawn.action), drawn.acting_probability, drawn.is_planned
    is_random = (probability > 0) & (probability < 1)
    cost = max(untested_profit - float(probability @ gain), 0)
    sentences = [
        f"The test holds out {np.sum(is_planned & ~drawn.is_acted):,} of the {counted(is_planned.sum(), 'row')} "
        f"planned, and explores {np.sum(~is_planned & drawn.is_acted):,} of the other {np.sum(~is_planned):,}.",
        f"It should cost {figure(cost, untested_profit)} of the expected profit.",
    ]
    known_bands = [each for each in bands if each]
    if len(known_bands) < len(bands):
        return " ".join([*sentences, "To learn how closely it will measure the profit, fit the model again."])
    variance = of_action(np.array(list(map(OutcomeBands.variance_at, known_bands, expected_gain))), drawn.action)

    def margin_of_error(rows: Array, share_seen: Array) -> float:
        return 1.96 * math.sqrt((variance[rows & is_random] / share_seen[rows & is_random]).sum())

    # The variance of the difference between the two sides covers that of either side alone.
    of_both_sides = probability * (1 - probability)
    if (is_planned & is_random).any():
        profit, error = float(gain[is_planned].sum()), margin_of_error(is_planned, of_both_sides)
        if_one_sided = margin_of_error(is_planned, probability)
        sentences.append(
            f"It should measure the plan's profit ({figure(profit, error)} expected) to within about {figure(error)} "
            f"either way, or {figure(if_one_sided, error)} if only the rows acted on can have an outcome."
        )
    if (~is_planned & is_random).any():
        profit, error = float(gain[~is_planned].sum()), margin_of_error(~is_planned, of_both_sides)
        sentences.append(
            f"It should measure what acting on the others would earn ({figure(profit, error)} expected) to within "
            f"about {figure(error)}."
        )
    return " ".join(sentences)
