"""Model selection: cross-validating the configurations on the same folds, and stacking their out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edcli.arrays import Array, by_action, subsample, weighted_mean
from edcli.batches import take
from edcli.data.examples import ActionExamples, Examples
from edcli.log import Log
from edcli.models.base import Configuration, Settings
from edcli.models.scorers import Average, Member, Rule, Scorer, Surrogate
from edcli.models.scores import Choice, Scores, decide
from edcli.options import LossName
from edcli.solver.losses import LOSSES
from edcli.training.candidates import Candidate, CrossValidator, SharedWork
from edcli.training.folds import Folds
from edcli.training.methods import calibrated
from edcli.training.samples import draw_sample, informative_size, validation_size

# A surrogate is calibrated on at most so many rows.
CALIBRATION_ROWS = 300_000
# A candidate with a smaller share is dropped from the average.
_LEAST_SHARE = 0.1
_CLEAR_LEAD = 2.5  # In standard errors.


@dataclass(frozen=True, eq=False)
class Contender:
    """A configuration that has been cross-validated for all the actions."""

    configuration: Configuration
    candidates: list[Candidate]  # For each action.
    choice: Choice  # On the sample, out of fold.

    @property
    def penalty(self) -> float | None:
        """The penalty, if it is the same for all the actions."""
        penalties = {candidate.penalty for candidate in self.candidates}
        return penalties.pop() if len(penalties) == 1 else None


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of model selection."""

    folds: Folds
    choice: Choice  # For every row, out of fold.
    fold_scorers: list[list[Scorer]]  # For each action, those that made that choice.
    sample_rows: Array  # The indices of the rows that the contenders trained on.
    sample_weight: Array  # Their weights, scaled to stand for all rows.
    contenders: list[Contender]
    shares: list[float]  # Each one's share of the final model, the same for every action.
    automatic_choice: Choice | None = None  # Beside a rule's, that of the model which fit would have chosen.


def compare(
    configurations: list[Configuration],
    actions: ActionExamples,
    settings: Settings,
    folds: Folds,
    log: Log,
    shared: SharedWork | None = None,
) -> Comparison:
    """Cross-validate the configurations on a sample, choose their shares, and score every row out of fold."""
    sample = draw_sample(actions, min(validation_size(actions[0], settings), informative_size(actions)))
    sample_folds = folds.take(sample.rows)
    validator, contenders = CrossValidator(settings, sample.actions, sample_folds, shared), []
    for done, configuration in enumerate(configurations):
        show_progress = partial(log.progress, f"Validating {configuration.name}", done, len(configurations))
        candidates = validator.candidates(configuration, show_progress)
        contenders.append(
            Contender(configuration, candidates, _out_of_fold_choice(candidates, sample_folds, sample.actions))
        )

    # Each fold is scored by what the other folds would choose, so that the selection does not bias the estimates.
    fold_shares = [
        _shares_on(contenders, sample.actions, sample_folds.is_held_out & (sample_folds.of_row != fold))
        for fold in range(folds.count)
    ]
    log.progress("Scoring out of fold")
    is_scored_already = len(contenders) == 1 and len(sample.rows) == len(actions[0])
    scores, fold_scorers = [], []
    for action, examples in enumerate(actions):
        candidates = [contender.candidates[action] for contender in contenders]
        scorers = [
            combine([candidate.fold_members[fold] for candidate in candidates], shares)
            for fold, shares in enumerate(fold_shares)
        ]
        fold_scorers.append(scorers)
        score = candidates[0].scores if is_scored_already else folds.out_of_fold_scores(scorers, examples)
        scores.append(Scores(score, _expected_gains(score, scorers, folds, examples)))
    return Comparison(
        folds=folds,
        choice=Choice.among(scores),
        fold_scorers=fold_scorers,
        sample_rows=sample.rows,
        sample_weight=sample.actions[0].weight * sample.weight_scale,
        contenders=contenders,
        shares=_shares_on(contenders, sample.actions, sample_folds.is_held_out),
    )


def combine(members: Sequence[Member], shares: Sequence[float]) -> Scorer:
    """Average the members that have a share, or return the only one."""
    used = [(member, share) for member, share in zip(members, shares, strict=True) if share]
    if len(used) == 1:
        return used[0][0]
    # `stack` never averages a surrogate, and a rule is never stacked.
    in_money = tuple(member for member, _ in used if not isinstance(member, Surrogate | Rule))
    return Average(in_money, tuple(share for _, share in used))


def _out_of_fold_choice(candidates: list[Candidate], folds: Folds, actions: ActionExamples) -> Choice:
    """Decide on the candidates' out-of-fold scores, which have to be in money only to choose among actions."""
    score = by_action([candidate.scores for candidate in candidates])
    if len(actions) == 1:
        return Choice(score, score)
    in_money = [
        _expected_gains(candidate.scores, candidate.fold_members, folds, examples)
        for candidate, examples in zip(candidates, actions, strict=True)
    ]
    return Choice(score, by_action(in_money))


def _shares_on(contenders: list[Contender], actions: ActionExamples, rows: Array) -> list[float]:
    """Stack the contenders on some rows. An action counts only if it is learned as their configurations ask."""
    counted = [
        action
        for action in range(len(actions))
        if all(contender.candidates[action].configuration == contender.configuration for contender in contenders)
    ]
    if not counted:
        return [1.0] + [0.0] * (len(contenders) - 1)
    scores = np.array([contender.choice.score[counted][:, rows].ravel() for contender in contenders])
    gain = np.concatenate([actions[action].gain[rows] for action in counted])
    weight = np.concatenate([actions[action].informative_weight[rows] for action in counted])
    return [
        float(share) for share in stack([contender.configuration for contender in contenders], scores, gain, weight)
    ]


def _expected_gains(score: Array, fold_scorers: Sequence[Scorer], folds: Folds, examples: Examples) -> Array:
    """Turn out-of-fold scores into money. A fold's surrogate is calibrated on the other surrogates' folds."""
    surrogates = {fold: scorer for fold, scorer in enumerate(fold_scorers) if isinstance(scorer, Surrogate)}
    if not surrogates:
        return score
    calibration_rows = subsample(CALIBRATION_ROWS, np.flatnonzero(np.isin(folds.of_row, list(surrogates))))
    expected_gain = score.copy()
    for fold, scorer in surrogates.items():
        others = calibration_rows[folds.of_row[calibration_rows] != fold]
        rows, held_out = others if len(others) else calibration_rows, folds.held_out(fold)
        prices, held_out_prices = take(examples.prices, rows), take(examples.prices, held_out)
        in_money = calibrated(scorer, score[rows], examples.gain[rows], examples.weight[rows], prices)
        expected_gain[held_out] = in_money.valued(score[held_out], held_out_prices).expected_gain
    return expected_gain


# Stacking.


def stack(configurations: list[Configuration], scores: Array, gain: Array, weight: Array) -> Array:
    """Return each candidate's share of the model, from out-of-fold `scores` of shape (candidates, rows).

    Candidates that estimate the gain are averaged, and those with one loss are compared on it. The first such
    family wins unless another earns clearly more, since small differences in profit are mostly noise.
    """
    if len(configurations) == 1 or not weight @ np.abs(gain):
        return _all_on(0, len(configurations))
    losses = dict.fromkeys(configuration.loss for configuration in configurations)
    best, *challengers = (_family_shares(loss, configurations, scores, gain, weight) for loss in losses)
    for challenger in challengers:
        changed_decisions = decide(challenger @ scores).astype(int) - decide(best @ scores)
        lead = weight * gain * changed_decisions
        if lead.sum() > _CLEAR_LEAD * np.sqrt(lead @ lead):
            best = challenger
    return best


def _family_shares(
    loss: LossName | None, configurations: list[Configuration], scores: Array, gain: Array, weight: Array
) -> Array:
    """Find the best shares among the candidates that have one loss, or among those that have none."""
    family = np.flatnonzero([configuration.loss == loss for configuration in configurations])
    if loss is not None:
        surrogate_risks = LOSSES[loss].value(scores[family] * np.sign(gain)) @ (weight * np.abs(gain))
        return _all_on(family[surrogate_risks.argmin()], len(configurations))
    shares = np.zeros(len(configurations))
    shares[family] = _least_squares_shares(scores[family], gain, weight)
    return shares


def _least_squares_shares(expected_gains: Array, gain: Array, weight: Array) -> Array:
    """Find the shares with the least squared error, in whole percent. Rows whose decision is clear count less."""
    from scipy.optimize import nnls

    certainty = np.abs(expected_gains.mean(axis=0))
    usual_certainty = weighted_mean(certainty, weight) or weighted_mean(np.abs(gain), weight)
    errors = (expected_gains - gain) * np.sqrt(weight) / (usual_certainty + certainty)
    errors /= np.sqrt(np.square(errors).sum() / len(errors)) or 1
    while True:
        # The equations are "no error" for each row, and "the shares add up to 1". Scaled to meet the last exactly,
        # their least-squares solution is the best mixture.
        is_included = errors.any(axis=1)
        shares, _ = nnls(np.vstack([errors.T, is_included]), np.append(np.zeros(len(gain)), 1))
        if not shares.any():
            return _all_on(0, len(errors))
        shares /= shares.sum()
        too_small = np.flatnonzero((shares > 0) & (shares < _LEAST_SHARE))
        if not len(too_small):
            return _in_whole_percent(shares)
        errors[too_small[shares[too_small].argmin()]] = 0  # This leaves the smallest out.


def _in_whole_percent(shares: Array) -> Array:
    rounded = shares.round(2)
    rounded[rounded.argmax()] += 1 - rounded.sum()
    return np.asarray(rounded.round(2))


def _all_on(winner: int, candidates: int) -> Array:
    shares = np.zeros(candidates)
    shares[winner] = 1
    return shares
