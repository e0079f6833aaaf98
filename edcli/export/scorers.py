"""The methods of `edcli.scoring.scorers`: from functions and prices to a score and an expected gain."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from edcli.costs.matrix import CostMatrix, gain_if_negative, gain_if_positive
from edcli.export.functions import FunctionWriter
from edcli.export.prices import LARGEST_EXPONENT
from edcli.export.query import Query
from edcli.export.sql import Sql, call, case, clipped, greatest, least, number, where
from edcli.model.model import FittedAction
from edcli.scoring.amounts import Amount
from edcli.scoring.caused import CausedGain
from edcli.scoring.functions import Function
from edcli.scoring.gain_map import LEAST_GAIN, GainMap
from edcli.scoring.possible import PossibleGains
from edcli.scoring.scorers import LEAST_ACTING_SCORE, Average, Regression, Scorer, Surrogate, TwoStage
from edcli.scoring.stakes import KnownStakes, Stakes


class SqlScores(NamedTuple):
    score: Sql
    expected_gain: Sql
    probability: Sql | None = None


class _Limits(NamedTuple):
    low: Sql
    high: Sql

    @property
    def are_one_sided(self) -> Sql:
        return (self.low >= 0) | (self.high <= 0)


class ScorerWriter:
    """For one action's prices."""

    def __init__(self, query: Query, functions: FunctionWriter, prices: CostMatrix[Sql]) -> None:
        self._query, self._named, self._functions, self._prices = query, query.named, functions, prices
        self._if_positive, self._if_negative = (
            query.named(gain_if_positive(prices)),
            query.named(gain_if_negative(prices)),
        )

    def of_action(self, action: FittedAction) -> SqlScores:
        scores = self._scores(action.scorer)
        return self._between_outcomes(scores) if action.regresses_on_known_outcomes else scores

    def _scores(self, scorer: Scorer) -> SqlScores:
        match scorer:
            case Surrogate():
                return self._surrogate(scorer)
            case Regression(gain, possible):
                learned = self._amount(gain)
                return self._in_money(
                    clipped(learned + self._if_negative, *self._limits(possible)) if possible else learned
                )
            case TwoStage(log_odds, if_positive, if_negative):
                chance = self._chance(log_odds)
                with_event = chance * (self._amount(if_positive) + self._if_positive)
                return self._in_money(
                    with_event + (1 - chance) * (self._amount(if_negative) + self._if_negative), chance
                )
            case CausedGain(log_odds):
                return self._in_money(scorer.gain_and_chances(self._chance(log_odds), self._amount, self._prices)[0])
            case Average(members, shares):
                return self._average(list(map(self._scores, members)), shares)

    def _in_money(self, expected_gain: Sql, probability: Sql | None = None) -> SqlScores:
        gain = self._named(expected_gain)
        return SqlScores(gain, gain, probability)

    def _chance(self, log_odds: Function) -> Sql:
        against = clipped(-self._functions.score(log_odds), -LARGEST_EXPONENT, LARGEST_EXPONENT)
        return self._named(1 / (1 + call("EXP", against)))

    def _amount(self, amount: Amount) -> Sql:
        if amount.low == amount.high:
            return self._named(amount.low)
        in_units = amount.centre + amount.scale * self._functions.score(amount.function)
        return self._named(clipped(in_units, amount.low, amount.high))

    def _average(self, members: list[SqlScores], shares: Sequence[float]) -> SqlScores:
        pairs = list(zip(members, shares, strict=True))
        gain = self._query.total([member.expected_gain * share for member, share in pairs])
        chances = [(member.probability, share) for member, share in pairs if member.probability]
        if not chances:
            return self._in_money(gain)
        total = self._query.total([chance * share for chance, share in chances])
        return self._in_money(gain, self._named(total / sum(share for _, share in chances)))

    def _limits(self, possible: PossibleGains) -> _Limits:
        positive, negative = possible.if_positive, possible.if_negative
        return _Limits(
            self._named(least(self._if_positive + positive.low, self._if_negative + negative.low)),
            self._named(greatest(self._if_positive + positive.high, self._if_negative + negative.high)),
        )

    def _surrogate(self, scorer: Surrogate) -> SqlScores:
        score, possible = self._functions.score(scorer.function), scorer.possible
        gain = self._with_sign_of(score, _interpolated(score, scorer.gain_map))
        if possible is None:
            return SqlScores(score, gain)
        limits = self._limits(possible)
        if scorer.stakes:
            gain = self._with_sign_of(score, gain * self._stake(scorer.stakes, gain, limits))
        gain = self._named(where(limits.are_one_sided, possible.one_sided_gain(self._prices), gain))
        overruled = where(gain > 0, greatest(score, LEAST_ACTING_SCORE), least(score, 0))
        return SqlScores(self._named(overruled), self._named(clipped(gain, *limits)))

    def _with_sign_of(self, score: Sql, gain: Sql) -> Sql:
        gain = self._named(gain)
        return self._named(where(score > 0, greatest(gain, LEAST_GAIN), least(gain, 0)))

    def _stake(self, stakes: Stakes, gain_per_stake: Sql, limits: _Limits) -> Sql:
        if isinstance(stakes, KnownStakes):
            gaining_share = (1 + gain_per_stake) / 2
            won, lost = (where(limits.are_one_sided, 1, stake) for stake in (limits.high, -limits.low))
            return self._named(1 / (gaining_share / won + (1 - gaining_share) / lost))
        acting, not_acting = (
            constant + of_positive * call("ABS", self._if_positive) + of_negative * call("ABS", self._if_negative)
            for constant, of_positive, of_negative in (stakes.if_acting.tolist(), stakes.if_not_acting.tolist())
        )
        return self._named(where(gain_per_stake > 0, acting, not_acting))

    def _between_outcomes(self, scores: SqlScores) -> SqlScores:
        outcomes = self._if_positive, self._if_negative
        possible = self._named(clipped(scores.expected_gain, least(*outcomes), greatest(*outcomes)))
        gain = self._named(where((possible > 0).equals(scores.score > 0), possible, scores.expected_gain))
        if scores.probability is None:
            return SqlScores(scores.score, gain)
        difference = self._if_positive - self._if_negative
        implied = clipped((gain - self._if_negative) / call("NULLIF", difference, 0), 0, 1)
        return SqlScores(scores.score, gain, self._named(where(difference.equals(0), scores.probability, implied)))


def _interpolated(score: Sql, line: GainMap) -> Sql:
    corners = list(zip(line.scores.tolist(), line.gains.tolist(), strict=True))
    pieces = [
        (score < end, (end_gain - gain) / (end - start) * (score - start) + gain)
        for (start, gain), (end, end_gain) in pairwise(corners)
        if start < end
    ]
    return case([(score < corners[0][0], number(corners[0][1])), *pieces], corners[-1][1])
