"""The scorers, one for each method, which turn fitted functions and a row's known prices into an expected gain.

A scorer also splits its scores into contributions, writes itself as SQL, and checks itself when it is loaded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from msgspec import field, structs

from edcli import sql
from edcli.arrays import Array, logistic
from edcli.costs.spec import (
    CELL_NAMES,
    Arithmetic,
    CostMatrix,
    Costs,
    Prices,
    constant_prices,
    gain_if_negative,
    gain_if_positive,
    no_prices,
)
from edcli.data.examples import ModelInput
from edcli.features.kinds import Feature
from edcli.models.base import Constant, Function
from edcli.models.registry import AnyFunction
from edcli.models.scores import Contributions, Scores, SqlPrices, SqlScores, decide
from edcli.sql import Query, Sql
from edcli.stored import Floats, NotNegative, Probability, Share, Stored, is_sorted, require

Values = TypeVar("Values", Array, Sql)  # A value for each row.
Term = TypeVar("Term", bound=Arithmetic)  # An array, its contributions, or its SQL.

# The least expected gain of a row that is acted on.
_LEAST_ACTING_GAIN = 1e-300
# The least score of a row that is acted on. One that gains whatever happens gets it, where the function says otherwise.
_LEAST_ACTING_SCORE = 1e-9


class Scorer(Stored, frozen=True, eq=False):
    """A fitted method. Each is a subclass, with a `tag` that names it in the file."""

    method: ClassVar[str]

    def scores(self, batch: ModelInput) -> Scores:
        """Work out each row's score and expected gain."""
        raise NotImplementedError

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        """Split each row's score among the features and the prices. A price's part is measured from its usual value."""
        raise NotImplementedError

    def gain_contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        """Split each row's expected gain in the same way."""
        return self.contributions(batch, usual_prices)

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        """Write what `scores` does as SQL."""
        raise NotImplementedError

    def check(self, features: Sequence[Feature]) -> None:
        """Refuse a loaded scorer whose parts disagree with each other, or with the model's features."""
        for part in structs.astuple(self):
            if isinstance(part, Function | Amount):
                part.check(features)

    @property
    def components(self) -> Sequence[Scorer]:
        """The scorers that it averages, or else itself."""
        return (self,)

    @property
    def methods(self) -> set[str]:
        return {component.method for component in self.components}

    @property
    def main_function(self) -> Function | None:
        """The one function that ranks the rows by their probability, if there is one."""
        return None

    @property
    def uses_prices(self) -> bool:
        """Whether it looks at each row's known prices, beyond what the features say of them."""
        return True

    def price_warning(self, costs: Costs, unlearned_columns: list[str], has_new_costs: bool) -> str | None:
        """Say how it may misjudge rows whose costs come from columns, of which `unlearned_columns` are not features."""
        return None

    def with_functions(self, change: Callable[[Function], Function]) -> Self:
        """Pass each of its functions through `change`, in the order of the fields."""

        def changed(part: Any) -> Any:
            if isinstance(part, Function):
                return change(part)
            if isinstance(part, Scorer | Amount):
                return type(part)(*map(changed, structs.astuple(part)))
            return tuple(map(changed, part)) if isinstance(part, tuple) else part

        scorer: Self = changed(self)
        return scorer


# The methods whose score is in money.


class TwoStage(Scorer, frozen=True, tag="two-stage"):
    """The event's probability, and the gain with and without it. Each amount is what the known prices leave out."""

    log_odds: AnyFunction
    if_positive: Amount
    if_negative: Amount

    method = "two-stage"

    @property
    def main_function(self) -> Function:
        return self.log_odds

    def scores(self, batch: ModelInput) -> Scores:
        probability = logistic(score_of(self.log_odds, batch))
        if_positive = self.if_positive.score(batch) + gain_if_positive(batch.prices)
        if_negative = self.if_negative.score(batch) + gain_if_negative(batch.prices)
        return Scores.in_money(_expectation(probability, if_positive, if_negative), probability)

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        probability = self.log_odds.contributions(batch.matrix).through(logistic)
        if_positive = _with_positive_prices(self.if_positive.contributions(batch), batch.prices, usual_prices)
        if_negative = _with_negative_prices(self.if_negative.contributions(batch), batch.prices, usual_prices)
        return _expectation(probability, if_positive, if_negative)

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        probability = _probability_sql(query, self.log_odds)
        if_positive = self.if_positive.sql(query) + prices.if_positive
        if_negative = self.if_negative.sql(query) + prices.if_negative
        return SqlScores.in_money(query, _expectation(probability, if_positive, if_negative), probability)


class Regression(Scorer, frozen=True, tag="regression"):
    """A regression on the gain, held to what the row's prices make possible."""

    gain: Amount  # It is what a row gains beyond the known gain of a negative row.
    possible: PossibleGains

    method = "regression"

    def scores(self, batch: ModelInput) -> Scores:
        return Scores.in_money(self._limited_gain(self.gain.score(batch), batch.prices))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        learned = self.gain.contributions(batch)

        def within_limits(amount: Array, prices: Prices) -> Array:
            return np.asarray(self._limited_gain(amount, prices) - gain_if_negative(prices))

        base = float(within_limits(np.array([learned.base]), constant_prices(usual_prices, 1))[0])
        limited = learned.shrunk_toward(within_limits(learned.base + learned.total(), batch.prices), base)
        return _with_negative_prices(limited, batch.prices, usual_prices)

    def _limited_gain(self, learned: Array, prices: Prices) -> Array:
        return np.asarray((learned + gain_if_negative(prices)).clip(*self.possible.limits(prices)))

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        gain = self.gain.sql(query) + prices.if_negative
        return SqlScores.in_money(query, sql.clipped(gain, *self.possible.limits_sql(query, prices)))

    def check(self, features: Sequence[Feature]) -> None:
        super().check(features)
        self.possible.check()


class IncrementalGain(Scorer, frozen=True, tag="caused"):
    """The two-stage method for an experiment: an action's uplift in the event's probability, and in the amounts.

    The first three fields describe a row whatever is done to it, and the others are changes from there. A change in the
    probability p is in units of p(1 − p), and so is nearly a change in the log-odds.
    """

    log_odds: AnyFunction
    if_positive: Amount
    if_negative: Amount
    idle_shift: Amount  # From p to the probability without an action.
    on_probability: Amount = field(name="on_chance")  # From that to the probability with this action.
    on_positive_amount: Amount
    on_negative_amount: Amount

    method = "two-stage"

    def scores(self, batch: ModelInput) -> Scores:
        probability = logistic(score_of(self.log_odds, batch))
        results = self._gain_and_probabilities(probability, lambda amount: amount.score(batch), batch.prices)
        return Scores.in_money(*results)

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        def price_term(cell: str) -> Contributions:
            usual = getattr(usual_prices, cell)
            by_price = no_prices(len(batch)).replace(**{cell: getattr(batch.prices, cell) - usual})
            return Contributions(usual, np.zeros(batch.matrix.shape), by_price)

        probability = self.log_odds.contributions(batch.matrix).through(logistic)
        prices = CELL_NAMES.map(price_term)
        gain, _, _ = self._gain_and_probabilities(probability, lambda amount: amount.contributions(batch), prices)
        return gain

    def _gain_and_probabilities(
        self, probability: Term, term_of: Callable[[Amount], Term], prices: CostMatrix[Term]
    ) -> tuple[Term, Term, Term]:
        """Work out the gain, and the event's probability with the action and without it."""
        unit = probability * (1 - probability)
        uplift = unit * term_of(self.on_probability)
        idle_probability = probability + unit * term_of(self.idle_shift)
        acting_probability = idle_probability + uplift
        from_more_events = uplift * (term_of(self.if_positive) - term_of(self.if_negative))
        from_amounts = _expectation(probability, term_of(self.on_positive_amount), term_of(self.on_negative_amount))
        idle_cost = prices.tn + idle_probability * (prices.fn - prices.tn)
        acting_cost = prices.fp + acting_probability * (prices.tp - prices.fp)
        return from_more_events + from_amounts + idle_cost - acting_cost, acting_probability, idle_probability

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        probability = _probability_sql(query, self.log_odds)
        gain, _, _ = self._gain_and_probabilities(probability, lambda amount: amount.sql(query), prices.cells)
        return SqlScores.in_money(query, gain)


class Average(Scorer, frozen=True, tag="average"):
    """A weighted mean of expected gains. Its probabilities are those of the members that have them."""

    members: tuple[Regression | TwoStage | IncrementalGain, ...]
    shares: tuple[Share, ...]

    @property
    def components(self) -> Sequence[Scorer]:
        return self.members

    def scores(self, batch: ModelInput) -> Scores:
        by_member = [member.scores(batch) for member in self.members]
        gains = self._with_shares(scores.expected_gain for scores in by_member)
        return Scores.in_money(
            np.asarray(sum(share * gain for gain, share in gains)),
            self._mean_probability(scores.probability for scores in by_member),
            self._mean_probability(scores.idle_probability for scores in by_member),
        )

    def _with_shares(self, values: Iterable[Term | None]) -> list[tuple[Term, float]]:
        """Pair each member's value with its share, and leave out the members that have none."""
        return [(value, share) for value, share in zip(values, self.shares, strict=True) if value is not None]

    def _mean_probability(self, probabilities: Iterable[Array | None]) -> Array | None:
        if not (present := self._with_shares(probabilities)):
            return None
        return np.asarray(sum(share * value for value, share in present) / sum(share for _, share in present))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        total = Contributions(0.0, np.zeros(batch.matrix.shape))
        for member, share in zip(self.members, self.shares, strict=True):
            contributions = member.contributions(batch, usual_prices)
            total += contributions.scaled(share, share * contributions.base)
        return total

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        by_member = [member.sql(query, prices) for member in self.members]
        gains = self._with_shares(scores.expected_gain for scores in by_member)
        gain = query.total([member_gain * share for member_gain, share in gains])
        if not (present := self._with_shares(scores.probability for scores in by_member)):
            return SqlScores.in_money(query, gain)
        total = query.total([probability * share for probability, share in present])
        return SqlScores.in_money(query, gain, query.named(total / sum(share for _, share in present)))

    def check(self, features: Sequence[Feature]) -> None:
        for member in self.members:
            member.check(features)


class Rule(Scorer, frozen=True, tag="rule"):
    """A tree whose branches give the expected gain as it is. No price moves it, so the printed rule is the model."""

    tree: AnyFunction

    method = "rules"

    @property
    def main_function(self) -> Function:
        return self.tree

    @property
    def uses_prices(self) -> bool:
        return False

    def scores(self, batch: ModelInput) -> Scores:
        return Scores.in_money(self.tree.score(batch.matrix))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        return self.tree.contributions(batch.matrix)

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        return SqlScores.in_money(query, query.value_of(self.tree))


class Amount(Stored, frozen=True, eq=False):
    """A function in its own units, such as money: centre + scale × function, kept from `low` to `high`."""

    function: AnyFunction
    centre: float
    scale: NotNegative
    low: float
    high: float

    def score(self, batch: ModelInput) -> Array:
        return self._in_units(score_of(self.function, batch))

    def contributions(self, batch: ModelInput) -> Contributions:
        return self.function.contributions(batch.matrix).through(self._in_units)

    def _in_units(self, standardised: Array) -> Array:
        return np.asarray((self.centre + self.scale * standardised).clip(self.low, self.high))

    def sql(self, query: Query) -> Sql:
        if self.low == self.high:
            return query.named(self.low)
        return query.named(sql.clipped(self.centre + self.scale * query.value_of(self.function), self.low, self.high))

    def check(self, features: Sequence[Feature]) -> None:
        self.function.check(features)
        require(self.low <= self.high, "an amount's range is empty")
        require(self.scale > 0 or isinstance(self.function, Constant), "an amount has a scale of 0")


def score_of(function: Function, batch: ModelInput) -> Array:
    """Score a batch with a function, only once for all the actions that share that function."""
    if function not in batch.known_scores:
        batch.known_scores[function] = function.score(batch.matrix)
    return batch.known_scores[function]


def _expectation(probability: Any, if_positive: Term, if_negative: Term) -> Term:
    """Weigh a value with the event and one without it by the event's probability, which may be a plain number."""
    expected: Term = probability * if_positive + (1 - probability) * if_negative
    return expected


def _probability_sql(query: Query, log_odds: Function) -> Sql:
    """Write the logistic of a function as SQL."""
    against = sql.clipped(-query.value_of(log_odds), -sql.LARGEST_EXPONENT, sql.LARGEST_EXPONENT)
    return query.named(1 / (1 + sql.call("EXP", against)))


def _with_positive_prices(amount: Contributions, prices: Prices, usual: CostMatrix[float]) -> Contributions:
    """Add the known gain of a positive row to an amount's contributions."""
    by_price = no_prices(len(prices.tp)).replace(tp=usual.tp - prices.tp, fn=prices.fn - usual.fn)
    return Contributions(amount.base + gain_if_positive(usual), amount.by_feature, by_price)


def _with_negative_prices(amount: Contributions, prices: Prices, usual: CostMatrix[float]) -> Contributions:
    """Add the known gain of a negative row to an amount's contributions."""
    by_price = no_prices(len(prices.fp)).replace(fp=usual.fp - prices.fp, tn=prices.tn - usual.tn)
    return Contributions(amount.base + gain_if_negative(usual), amount.by_feature, by_price)


# The surrogate method, and its way from a score to money.


class Surrogate(Scorer, frozen=True, tag="surrogate"):
    """A function fitted by a surrogate loss. Its sign decides, and its size tells the gain for each unit of stake."""

    function: AnyFunction
    gain_map: GainMap  # To the gain for each unit of stake or, with no `stakes`, to the gain itself.
    stakes: KnownStakes | EstimatedStakes | None
    possible: PossibleGains

    method = "surrogate"

    def scores(self, batch: ModelInput) -> Scores:
        return self.valued(self.function.score(batch.matrix), batch.prices)

    def valued(self, score: Array, prices: Prices) -> Scores:
        """Put the function's scores into money. Prices that settle a row's decision overrule its score."""
        expected_gain = self.gain_map(score)
        limits = self.possible.limits(prices)
        if self.stakes:
            expected_gain = _with_sign_of(score, expected_gain * self.stakes.expected(expected_gain, prices, limits))
        if (is_settled := limits.are_one_sided).any():
            expected_gain = np.where(is_settled, self.possible.one_sided_gain(prices), expected_gain)
        score = np.where(decide(expected_gain), np.maximum(score, _LEAST_ACTING_SCORE), np.minimum(score, 0))
        return Scores(score, expected_gain.clip(*limits))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        return self.function.contributions(batch.matrix)

    def gain_contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        """Split each row's expected gain, as it would be at the usual prices."""

        def in_money(score: Array) -> Array:
            return self.valued(score, constant_prices(usual_prices, len(score))).expected_gain

        return self.function.contributions(batch.matrix).through(in_money)

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        score = query.value_of(self.function)
        gain, limits = self.gain_map.sql(query, score), self.possible.limits_sql(query, prices)
        if self.stakes:
            gain = _with_sign_of_sql(query, score, gain * query.named(self.stakes.sql(gain, prices, limits)))
        gain = query.named(sql.where(limits.are_one_sided, self.possible.one_sided_gain(prices.cells), gain))
        overruled = sql.where(gain > 0, sql.greatest(score, _LEAST_ACTING_SCORE), sql.least(score, 0))
        return SqlScores(query.named(overruled), query.named(sql.clipped(gain, *limits)))

    def check(self, features: Sequence[Feature]) -> None:
        super().check(features)
        self.possible.check()
        self.gain_map.check()
        if isinstance(self.stakes, KnownStakes):
            is_per_stake = self.possible.has_two_outcomes and (np.abs(self.gain_map.gains) <= 1).all()
            require(is_per_stake, "the known stakes do not match the gains")


# The scorer of a single configuration.
Member = Surrogate | Regression | TwoStage | IncrementalGain | Rule


class GainMap(Stored, frozen=True, eq=False):
    """The map from a surrogate's score to money: an increasing broken line through the origin, given by its corners."""

    scores: Floats
    gains: Floats

    def __call__(self, score: Array) -> Array:
        return _with_sign_of(score, np.interp(score, self.scores, self.gains))

    def sql(self, query: Query, score: Sql) -> Sql:
        corners = list(zip(self.scores.tolist(), self.gains.tolist(), strict=True))
        pieces = [
            (score < end, (end_gain - gain) / (end - start) * (score - start) + gain)
            for (start, gain), (end, end_gain) in pairwise(corners)
            if start < end
        ]
        line = sql.case([(score < corners[0][0], sql.number(corners[0][1])), *pieces], corners[-1][1])
        return _with_sign_of_sql(query, score, line)

    def check(self) -> None:
        is_line = len(self.scores) == len(self.gains) >= 2 and is_sorted(self.scores) and is_sorted(self.gains)
        require(is_line, "the map from scores to gains is not an increasing line")


# The map of a surrogate whose scores have not been related to money.
UNCALIBRATED = GainMap(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]))


class KnownStakes(Stored, frozen=True, tag="known"):
    """The stakes of rows that have two outcomes, where the prices give the stake of each."""

    def expected(self, gain_per_stake: Array, prices: Prices, limits: GainLimits[Array]) -> Array:
        """Work out each row's expected stake."""
        return self._expected(gain_per_stake, limits, np.where)

    def sql(self, gain_per_stake: Sql, prices: SqlPrices, limits: GainLimits[Sql]) -> Sql:
        return self._expected(gain_per_stake, limits, sql.where)

    def _expected(self, gain_per_stake: Values, limits: GainLimits[Values], where: Callable[..., Values]) -> Values:
        gaining_share = (1 + gain_per_stake) / 2  # The gaining outcome's share of the expected stake.
        is_settled = limits.are_one_sided
        won, lost = where(is_settled, 1.0, limits.high), where(is_settled, 1.0, -limits.low)
        # Each term is an outcome's probability over the expected stake, and the two probabilities add up to 1.
        stake: Values = 1 / (gaining_share / won + (1 - gaining_share) / lost)
        return stake


class EstimatedStakes(Stored, frozen=True, tag="estimated"):
    """The stakes of rows where a part is only known afterwards. That part is taken to grow with the known one."""

    # Both have a coefficient for each of `stake_terms`. The first is for the rows whose score is above 0.
    if_acting: tuple[NotNegative, NotNegative, NotNegative]
    if_not_acting: tuple[NotNegative, NotNegative, NotNegative]

    def expected(self, gain_per_stake: Array, prices: Prices, limits: GainLimits[Array]) -> Array:
        """Estimate each row's expected stake."""
        terms = stake_terms(prices)
        acting, not_acting = (
            sum(coefficient * term for coefficient, term in zip(coefficients, terms, strict=True))
            for coefficients in (self.if_acting, self.if_not_acting)
        )
        return np.where(decide(gain_per_stake), acting, not_acting)

    def sql(self, gain_per_stake: Sql, prices: SqlPrices, limits: GainLimits[Sql]) -> Sql:
        acting, not_acting = (
            constant
            + positive_slope * sql.call("ABS", prices.if_positive)
            + negative_slope * sql.call("ABS", prices.if_negative)
            for constant, positive_slope, negative_slope in (self.if_acting, self.if_not_acting)
        )
        return sql.where(gain_per_stake > 0, acting, not_acting)


def stake_terms(prices: Prices) -> Array:
    """Return a constant, and the known stake with the event and without it, in shape (3, rows)."""
    return np.array([np.ones(len(prices.tp)), np.abs(gain_if_positive(prices)), np.abs(gain_if_negative(prices))])


def _with_sign_of(score: Array, gain: Array) -> Array:
    """Give each gain the sign of its score, since rounding must not let a gain contradict the decision."""
    return np.where(decide(score), np.maximum(gain, _LEAST_ACTING_GAIN), np.minimum(gain, 0))


def _with_sign_of_sql(query: Query, score: Sql, gain: Sql) -> Sql:
    gain = query.named(gain)
    return query.named(sql.where(score > 0, sql.greatest(gain, _LEAST_ACTING_GAIN), sql.least(gain, 0)))


# What a row's gain can be, given its known prices.


class PossibleGains(Stored, frozen=True):
    """What a row can gain with the event and without it, beyond its known prices."""

    if_positive: AmountRange
    if_negative: AmountRange
    # The share of events among the rows whose prices settle the decision.
    one_sided_probability: Probability = field(name="one_sided_chance")

    @property
    def has_two_outcomes(self) -> bool:
        """Whether the event alone fixes the gain."""
        return all(amount.low == amount.high for amount in (self.if_positive, self.if_negative))

    def limits(self, prices: Prices) -> GainLimits[Array]:
        """Work out the least and the most that each row can gain at its prices."""
        priced_positive, priced_negative = gain_if_positive(prices), gain_if_negative(prices)
        return GainLimits(
            np.minimum(priced_positive + self.if_positive.low, priced_negative + self.if_negative.low),
            np.maximum(priced_positive + self.if_positive.high, priced_negative + self.if_negative.high),
        )

    def limits_sql(self, query: Query, prices: SqlPrices) -> GainLimits[Sql]:
        positive, negative = self.if_positive, self.if_negative
        return GainLimits(
            query.named(sql.least(prices.if_positive + positive.low, prices.if_negative + negative.low)),
            query.named(sql.greatest(prices.if_positive + positive.high, prices.if_negative + negative.high)),
        )

    def one_sided_gain(self, prices: CostMatrix[Term]) -> Term:
        """Work out the expected gain of a row whose prices settle the decision. A surrogate says nothing of it."""
        if_positive = gain_if_positive(prices) + self.if_positive.mean
        if_negative = gain_if_negative(prices) + self.if_negative.mean
        gain: Term = _expectation(self.one_sided_probability, if_positive, if_negative)
        return gain

    def check(self) -> None:
        for amount in (self.if_positive, self.if_negative):
            require(amount.low <= amount.mean <= amount.high, "a range of gains is out of order")


class AmountRange(Stored, frozen=True):
    """The range and mean, in training, of the part of the gain that the known prices leave out."""

    low: float
    mean: float
    high: float


class GainLimits(NamedTuple, Generic[Values]):
    """The least and the most that each row can gain."""

    low: Values
    high: Values

    @property
    def are_one_sided(self) -> Values:
        """The mask of the rows whose prices settle the decision, whatever happens."""
        return (self.low >= 0) | (self.high <= 0)
