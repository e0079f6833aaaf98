"""`edcli bound`: the bounds on the regret that a loss and some assumptions give.

The bounds themselves are in `edcli.theory`. Assumptions that the user leaves out are estimated from a model and its
data, where those can tell them. As in the theory, `rho` is a surrogate regret.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from edcli import parallel
from edcli.arrays import Array, join_rows, weighted_mean, weighted_quantiles, weighted_std
from edcli.batches import take
from edcli.commands.inputs import main_data, paths_of
from edcli.data.outcomes import Outcomes
from edcli.data.read import OutcomeReader
from edcli.errors import DataError, UsageError
from edcli.io.files import Data
from edcli.io.paths import check_outputs
from edcli.io.scan import Scan
from edcli.log import Caller, Log, View
from edcli.models.file import open_model
from edcli.models.model import FittedModel
from edcli.options import AssumptionOptions, BoundOptions, MissingOutcome
from edcli.policy.scoring import TableScorer
from edcli.report.bound import (
    Answer,
    BoundInput,
    BoundResult,
    Unlock,
    bound_json,
    bound_sections,
    losses_json,
    losses_sections,
)
from edcli.solver.losses import LOSSES
from edcli.spelling import LEVEL_RULES
from edcli.theory import (
    Assumptions,
    Bound,
    Profile,
    bounds_for,
    custom_profile,
    flag_of,
    profile_of,
    refusing_extreme_constants,
)

# With no question asked, each bound is shown at these surrogate regrets, times the size of the mean stake.
_SHOWN_RHOS = (1e-4, 1e-3, 1e-2, 0.1, 1.0)
# The variance is estimated in at most so many bands of the expected gain, each with at least about so many rows.
_MOST_BANDS, _BAND_ROWS = 10, 50

_UNLOCKED_FOR_ANY_LOSS = [Unlock("--mean-stake W", "mean-stake", "the mean of |gain|, which data can estimate")]
_UNLOCKED_IF_S_ABOVE_1 = [
    Unlock("--variance V, --tail BETA C", "tail, spread", "a limit on the value's variance or tails, for every x"),
    Unlock(
        "--sigma S, --range LO HI, --subgaussian C RATE", "subgaussian, spread", "Gaussian noise, or bounded values"
    ),
    Unlock(
        "--noise ALPHA C_D, --noise-mass ALPHA B, --margin T0",
        "low-noise-*",
        "few rows near the threshold, with one of the two above",
    ),
]


def bound(options: BoundOptions, caller: Caller) -> None:
    """Show the bounds for one loss or, if nothing is asked, the table of all the losses."""
    given = Assumptions(**options.values_of(AssumptionOptions))
    data = main_data(options.data, options) if options.data else None
    _check_options(options)
    has_loss = options.loss or options.loss_pos is not None or options.model
    if not (has_loss or options.asks_a_question or given.by_flag() or options.missing_outcome):
        profiles = [profile_of(loss) for loss in LOSSES.values()]
        caller.show(View(partial(losses_json, profiles), partial(losses_sections, profiles)))
        return
    check_outputs({"the table": "-", "--rejects": options.rejects}, paths_of(options.model or None, data))
    result = _bound_result(options, given, data, caller)
    caller.show(View(partial(bound_json, result), partial(bound_sections, result)))
    caller.gate()


def _check_options(options: BoundOptions) -> None:
    for flag, number in (("--surrogate-regret", options.surrogate_regret), ("--target-regret", options.target_regret)):
        if number is not None and not 0 <= number < math.inf:
            raise UsageError(f"{flag} must be a finite number, 0 or more.")
    if options.surrogate_regret is not None and options.target_regret is not None:
        raise UsageError("--surrogate-regret and --target-regret ask opposite questions. Use one.")
    if (options.loss_pos is None) != (options.loss_neg is None):
        raise UsageError("--loss-pos and --loss-neg go together: one for each sign of the gain.")
    if options.loss and options.loss_pos is not None:
        raise UsageError("Use --loss, or --loss-pos with --loss-neg, but not both.")
    if options.data and not options.model:
        raise UsageError("--data needs --model, which holds the costs.")


def _bound_result(options: BoundOptions, given: Assumptions, data: Data | None, log: Log) -> BoundResult:
    """Fill in the assumptions that can be estimated, and answer the question with each bound that applies."""
    model = open_model(options.model).model if options.model else None
    inputs = [BoundInput(flag, values, "given") for flag, values in given.by_flag().items()]
    profile = _profile(options, model)
    if profile is None:
        if model is None:
            raise UsageError("Name the loss with --loss, --model, or --loss-pos and --loss-neg.")
        return BoundResult(options=options, profile=None, inputs=inputs, remarks=[_no_loss_remark(model)])

    assumptions, remarks = given, []
    if model:
        for estimate in _estimates(options, data, model, log):
            if getattr(assumptions, estimate.assumption) is None:
                assumptions = assumptions.replace(**{estimate.assumption: estimate.value})
                flag = flag_of(estimate.assumption)
                inputs.append(BoundInput(flag, assumptions.by_flag()[flag], estimate.origin, estimate.detail))
        remarks.append("Measured and assumed inputs are estimates, so the bounds that use them are estimates too.")
        remarks += _scope_remarks(model)
    stake_size = 10 ** math.floor(math.log10(assumptions.mean_stake)) if assumptions.mean_stake else 1
    rhos = [rho * stake_size for rho in _SHOWN_RHOS]
    answers = _answers(options, profile, assumptions, rhos)
    best = min(answers, key=partial(_looseness, options)) if answers and options.asks_a_question else None
    return BoundResult(
        options=options,
        profile=profile,
        inputs=inputs,
        remarks=remarks + _remarks(profile, given, answers, _largest_regret(assumptions)),
        answers=answers,
        best=best.bound.name if best else None,
        rhos=rhos,
        unlocks=_unlocks(profile, assumptions),
    )


def _profile(options: BoundOptions, model: FittedModel | None) -> Profile | None:
    """Return the profile of the loss that the options name, or else of the model's, if it has one."""
    if options.loss_pos is not None and options.loss_neg is not None:
        return custom_profile(options.loss_pos, options.loss_neg)
    if options.loss:
        return profile_of(LOSSES[options.loss])
    return profile_of(model.loss) if model and model.loss else None


def _answers(options: BoundOptions, profile: Profile, assumptions: Assumptions, rhos: list[float]) -> list[Answer]:
    """Answer with each bound that applies. Where two flags give bounds of one name, only the tighter stays."""
    largest_regret = _largest_regret(assumptions)
    with refusing_extreme_constants():
        answers = [_answer(each, options, largest_regret, rhos) for each in bounds_for(profile, assumptions)]
    loosest_first = sorted(answers, key=partial(_looseness, options), reverse=True)
    tightest_by_name = {answer.bound.name: answer for answer in loosest_first}
    return [answer for answer in answers if tightest_by_name[answer.bound.name] is answer]


def _answer(bound: Bound, options: BoundOptions, largest_regret: float, rhos: list[float]) -> Answer:
    """Work out the regret from the surrogate regret, or the reverse, whichever is asked."""
    regret, rho = options.target_regret, options.surrogate_regret
    if regret is not None:
        rho = bound.allows(regret)
    elif rho is not None:
        regret = bound.at(rho)
    is_vacuous = regret is not None and regret >= largest_regret
    return Answer(bound, regret, rho, is_vacuous, [bound.at(shown) for shown in rhos])


def _looseness(options: BoundOptions, answer: Answer) -> float:
    """Return a key that sorts the tightest answer first. It is rounded, so that equal bounds tie and the first wins."""
    if options.target_regret is not None:
        return -float(f"{answer.surrogate_regret:.10g}")
    regret = answer.regrets_at_rhos[1] if answer.regret is None else answer.regret
    return float(f"{regret:.10g}")


def _largest_regret(assumptions: Assumptions) -> float:
    """Return the most regret that any rule can have: the mean stake, or the width of a range that holds gamma."""
    low, high = assumptions.range or (0, math.inf)
    return min(assumptions.mean_stake or math.inf, high - low)


def _no_loss_remark(model: FittedModel) -> str:
    summed = ", summed over the actions" if len(model.actions) > 1 else ""
    return (
        f"This model ({model.typical_action.configuration.name}) estimates the gain itself, so it has no surrogate "
        f"loss to bound. Its regret is at most the mean absolute error of its expected gain{summed}, which "
        "`evaluate --truth` reports on simulated data. For the paper's bounds, fit with --loss."
    )


def _scope_remarks(model: FittedModel) -> list[str]:
    """Say what the bounds cover for a model with several actions, or one from an experiment."""
    remarks = []
    if len(model.actions) > 1:
        remarks.append(
            "Each action is learned against not acting, and the bounds hold for each of those two-way decisions. "
            "Their sum bounds the model's regret, but for the choice between two actions that both score above 0. "
            "That rests on their expected gains, and loses at most the errors of those two."
        )
    if model.treatment:
        remarks.append(
            "The loss is weighted by each row's estimated gain, so the bounds hold for the caused profit if the "
            "propensity is right. Assumptions on the noise are about that estimate, which varies far more than the "
            "outcome."
        )
    return remarks


def _remarks(profile: Profile, given: Assumptions, answers: list[Answer], largest_regret: float) -> list[str]:
    """Say why a bound is missing or vacuous, or why an assumption was not used."""
    if not profile.calibrated:
        return [f"This loss is not calibrated: {profile.flaw}. No surrogate regret bound exists for it."]
    remarks = []
    if any(answer.is_vacuous for answer in answers):
        remarks.append(
            f"A bound marked vacuous says nothing: no rule at all can have a regret above {largest_regret:g}."
        )
    if profile.s == 1 and (given.tails() or given.noises()):
        remarks.append("With s = 1 the linear bound needs no assumption, so those on the noise are not used.")
    elif given.noises() and not any(answer.bound.name.startswith("low-noise") for answer in answers):
        remarks.append("A low-noise condition also needs one on the tails, such as --variance or --range.")
    return remarks


def _unlocks(profile: Profile, assumptions: Assumptions) -> list[Unlock]:
    """List the flags that would give more bounds, for a user who has assumed nothing yet."""
    if assumptions.by_flag() or not profile.calibrated:
        return []
    return _UNLOCKED_FOR_ANY_LOSS + ([] if profile.s == 1 else _UNLOCKED_IF_S_ABOVE_1)


# Estimating the assumptions


@dataclass(frozen=True)
class _Estimate:
    """A value for one assumption, and where it came from."""

    assumption: str  # A field of Assumptions.
    value: float | tuple[float, float]
    origin: Literal["measured", "assumed"]
    detail: str


def _estimates(options: BoundOptions, data: Data | None, model: FittedModel, log: Log) -> list[_Estimate]:
    """Estimate what the data can tell or, without any, the mean stake that the model recorded in training."""
    if data is not None:
        with parallel.using(options.threads):
            return _estimates_from_data(model, data, options.missing_outcome, log)
    mean_stake = max(action.training.mean_stake for action in model.actions if action.loss or not model.loss)
    return [_Estimate("mean_stake", mean_stake, "measured", f"on the {model.actions[0].training.rows:,} training rows")]


def _estimates_from_data(
    model: FittedModel, data: Data, missing_outcome: MissingOutcome | None, log: Log
) -> list[_Estimate]:
    """Estimate the assumptions from data. With several actions each is the loosest, so that it holds for all."""
    if model.treatment:
        raise UsageError(
            "--data: in an experiment no row shows its own gain, so none can be measured. "
            "Without --data, the mean stake is that of the estimated gains in training."
        )
    gains, weight, expected_gains = _read_gains(model, data, missing_outcome, log)
    by_action = [
        {estimate.assumption: estimate for estimate in _estimates_of_action(gain, weight, expected_gain, data.name)}
        for action, gain, expected_gain in zip(model.actions, gains, expected_gains, strict=True)
        if action.loss or not model.loss
    ]
    return [
        replace(estimate, value=_loosest([estimates[name].value for estimates in by_action]))
        for name, estimate in by_action[0].items()
        if all(name in estimates for estimates in by_action)
    ]


def _read_gains(
    model: FittedModel, data: Data, missing_outcome: MissingOutcome | None, log: Log
) -> tuple[Array, Array, Array]:
    """Read the gains, the weights and the expected gains of the rows with a weight. Gains are (actions, rows)."""
    gains, weights, expected_gains = [], [], []
    with data.as_saved(model.saved_dialect, model.levels_by_column).open(log) as (table, rejects):
        action_set = model.action_set.with_missing_outcome(missing_outcome)
        outcomes, scorer = OutcomeReader(action_set, table, LEVEL_RULES[model.level_rule]), TableScorer(model, table)
        scan = Scan(table, outcomes.needs.union(scorer.needs), rejects)
        for recorded, inputs in scan.blocks(lambda cells: (outcomes.read(cells), scorer.read(cells))):
            recorded, inputs = take((recorded, inputs), recorded.weight > 0)
            assert isinstance(recorded, Outcomes)
            gains.append(recorded.gain)
            weights.append(recorded.weight)
            expected_gains.append(scorer.score(inputs).in_force.choice.expected_gain)
    if not sum(map(len, weights)):
        raise DataError(f"{table.name}: there are no rows to estimate from.")
    return join_rows(gains), join_rows(weights), join_rows(expected_gains)


def _estimates_of_action(gain: Array, weight: Array, expected_gain: Array, data_name: str) -> list[_Estimate]:
    lowest, highest = float(gain.min()), float(gain.max())
    if lowest == highest:
        raise DataError(f"{data_name}: every row has the same gain, so there is nothing to estimate.")
    estimates = [
        _Estimate("mean_stake", weighted_mean(np.abs(gain), weight), "measured", f"on {len(gain):,} rows"),
        _Estimate("range", (lowest, highest), "assumed", "the gains seen; a later row may lie outside"),
    ]
    if variance := _largest_variance(gain, weight, expected_gain):
        detail = "the most in any band of scores; it may be more for some x"
        estimates.append(_Estimate("variance", variance, "assumed", detail))
    if density := _density_near_zero(np.abs(expected_gain), weight):
        detail = "from the model's expected gains, which stand in for the true ones"
        estimates.append(_Estimate("noise_mass", (0.5, density), "assumed", detail))
    return estimates


def _largest_variance(gain: Array, weight: Array, expected_gain: Array) -> float:
    """Return the largest variance of the gain in any band of the expected gain."""
    bands = min(_MOST_BANDS, max(1, len(gain) // _BAND_ROWS))
    band_of_row = weighted_quantiles(expected_gain, weight, np.arange(1, bands) / bands).searchsorted(expected_gain)
    masks = (band_of_row == band for band in np.unique(band_of_row))
    return max(weighted_std(gain[mask], weight[mask]) for mask in masks) ** 2


def _density_near_zero(sizes: Array, weight: Array) -> float | None:
    """Return the least B with a share of at most B·t of the sizes up to t, at each twentieth, or None if many are 0."""
    quantiles = weighted_quantiles(sizes, weight, np.arange(1, 21) / 20)
    if quantiles[0] <= 0:
        return None
    return float(max(weighted_mean(sizes <= quantile, weight) / quantile for quantile in quantiles))


def _loosest(values: list[Any]) -> float | tuple[float, float]:
    """Return the value that covers all the actions'. A pair is a range, or a shared exponent and its constant."""
    if not isinstance(values[0], tuple):
        return float(max(values))
    return min(first for first, _ in values), max(second for _, second in values)
