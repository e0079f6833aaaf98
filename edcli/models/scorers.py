"""Functions in money, and scoring a function once for all the actions that share it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    Money,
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
from edcli.models.scores import Contributions, Scores, decide
from edcli.sql import Query, Sql
from edcli.stored import Floats, NotNegative, Probability, Share, Stored, is_sorted, require


class SqlPrices(NamedTuple):
    """One action's known prices in SQL, and what they make acting gain with the event and without it."""

    cells: CostMatrix[Sql]
    if_positive: Sql
    if_negative: Sql


class SqlScores(NamedTuple):
    score: Sql
    expected_gain: Sql
    probability: Sql | None = None

    @staticmethod
    def in_money(query: Query, expected_gain: Sql, probability: Sql | None = None) -> SqlScores:
        gain = query.named(expected_gain)
        return SqlScores(gain, gain, probability)


class Scorer(Stored, frozen=True, eq=False):
    """A fitted method: it turns functions of the features, and a row's known prices, into an expected gain."""

    method: ClassVar[str]

    def scores(self, batch: ModelInput) -> Scores:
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
        """The one function that ranks the rows by their probability, if there is such."""
        return None

    @property
    def uses_prices(self) -> bool:
        """Whether it looks at each row's known prices, beyond what the features say of them."""
        return True

    def price_warning(self, costs: Costs, unlearned_columns: list[str], has_new_costs: bool) -> str | None:
        """Say how it may misjudge rows whose costs come from columns. `unlearned_columns` are no features."""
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


def _probability_sql(query: Query, log_odds: Function) -> Sql:
    against = sql.clipped(-query.value_of(log_odds), -sql.LARGEST_EXPONENT, sql.LARGEST_EXPONENT)
    return query.named(1 / (1 + sql.call("EXP", against)))


def score_of(function: Function, batch: ModelInput) -> Array:
    if function not in batch.known_scores:
        batch.known_scores[function] = function.score(batch.matrix)
    return batch.known_scores[function]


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


# From a surrogate's score to money.


# That of a row which is acted on.
LEAST_GAIN = 1e-300


class GainMap(Stored, frozen=True, eq=False):
    """An increasing broken line through the origin. The arrays are its corners."""

    scores: Floats
    gains: Floats

    def __call__(self, score: Array) -> Array:
        return with_sign_of(score, np.interp(score, self.scores, self.gains))

    def sql(self, query: Query, score: Sql) -> Sql:
        corners = list(zip(self.scores.tolist(), self.gains.tolist(), strict=True))
        pieces = [
            (score < end, (end_gain - gain) / (end - start) * (score - start) + gain)
            for (start, gain), (end, end_gain) in pairwise(corners)
            if start < end
        ]
        line = sql.case([(score < corners[0][0], sql.number(corners[0][1])), *pieces], corners[-1][1])
        return _with_sign_sql(query, score, line)

    def check(self) -> None:
        is_line = len(self.scores) == len(self.gains) >= 2 and is_sorted(self.scores) and is_sorted(self.gains)
        require(is_line, "the map from scores to gains is not an increasing line")


def with_sign_of(score: Array, gain: Array) -> Array:
    """Rounding must not let a gain's sign contradict the decision."""
    return np.where(decide(score), np.maximum(gain, LEAST_GAIN), np.minimum(gain, 0))


def _with_sign_sql(query: Query, score: Sql, gain: Sql) -> Sql:
    gain = query.named(gain)
    return query.named(sql.where(score > 0, sql.greatest(gain, LEAST_GAIN), sql.least(gain, 0)))


UNCALIBRATED = GainMap(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]))


# What a row's gain can be, given its known prices.


Limit = TypeVar("Limit", Array, Sql)


class AmountRange(Stored, frozen=True):
    """The part of the gain that the known prices leave out, as training saw it."""

    low: float
    mean: float
    high: float


class GainLimits(NamedTuple, Generic[Limit]):
    """The least and the most that each row can gain."""

    low: Limit
    high: Limit

    @property
    def are_one_sided(self) -> Limit:
        """The mask of the rows whose prices settle the decision, whatever happens."""
        return (self.low >= 0) | (self.high <= 0)


class PossibleGains(Stored, frozen=True):
    if_positive: AmountRange
    if_negative: AmountRange
    one_sided_probability: Probability = field(
        name="one_sided_chance"
    )  # The share of events among the rows whose prices settle the decision.

    @property
    def has_two_outcomes(self) -> bool:
        """Whether the event alone fixes the gain."""
        return all(amount.low == amount.high for amount in (self.if_positive, self.if_negative))

    def limits(self, prices: Prices) -> GainLimits[Array]:
        priced_positive, priced_negative = gain_if_positive(prices), gain_if_negative(prices)
        return GainLimits(
            np.minimum(priced_positive + self.if_positive.low, priced_negative + self.if_negative.low),
            np.maximum(priced_positive + self.if_positive.high, priced_negative + self.if_negative.high),
        )

    def one_sided_gain(self, prices: CostMatrix[Money]) -> Money:
        """What to expect of a row whose prices settle the decision. A surrogate's score says nothing of such a row."""
        if_positive = gain_if_positive(prices) + self.if_positive.mean
        if_negative = gain_if_negative(prices) + self.if_negative.mean
        gain: Money = self.one_sided_probability * if_positive + (1 - self.one_sided_probability) * if_negative
        return gain

    def limits_sql(self, query: Query, prices: SqlPrices) -> GainLimits[Sql]:
        positive, negative = self.if_positive, self.if_negative
        return GainLimits(
            query.named(sql.least(prices.if_positive + positive.low, prices.if_negative + negative.low)),
            query.named(sql.greatest(prices.if_positive + positive.high, prices.if_negative + negative.high)),
        )

    def check(self) -> None:
        for amount in (self.if_positive, self.if_negative):
            require(amount.low <= amount.mean <= amount.high, "a range of gains is out of order")


# A row's expected stake. A surrogate's score tells the gain for each unit of it.


class KnownStakes(Stored, frozen=True, tag="known"):
    """The row has two outcomes, and the prices give the stake of each."""

    def expected(self, gain_per_stake: Array, prices: Prices, limits: GainLimits[Array]) -> Array:
        gaining_share = (1 + gain_per_stake) / 2  # Of the expected stake.
        is_open = ~limits.are_one_sided
        won, lost = np.where(is_open, limits.high, 1.0), np.where(is_open, -limits.low, 1.0)
        # Each term is an outcome's chance over the expected stake, and the two chances add up to 1.
        return np.asarray(1 / (gaining_share / won + (1 - gaining_share) / lost))

    def sql(self, gain_per_stake: Sql, prices: SqlPrices, limits: GainLimits[Sql]) -> Sql:
        gaining_share = (1 + gain_per_stake) / 2
        won, lost = (sql.where(limits.are_one_sided, 1, stake) for stake in (limits.high, -limits.low))
        return 1 / (gaining_share / won + (1 - gaining_share) / lost)


class EstimatedStakes(Stored, frozen=True, tag="estimated"):
    """Part of the stake is only known afterwards, and is taken to grow with the known part."""

    if_acting: tuple[
        NotNegative, NotNegative, NotNegative
    ]  # A coefficient for each of `stake_terms`, where the score is above 0.
    if_not_acting: tuple[NotNegative, NotNegative, NotNegative]

    def expected(self, gain_per_stake: Array, prices: Prices, limits: GainLimits[Array]) -> Array:
        terms = stake_terms(prices)
        acting, not_acting = (
            sum(coefficient * term for coefficient, term in zip(coefficients, terms, strict=True))
            for coefficients in (self.if_acting, self.if_not_acting)
        )
        return np.where(decide(gain_per_stake), acting, not_acting)

    def sql(self, gain_per_stake: Sql, prices: SqlPrices, limits: GainLimits[Sql]) -> Sql:
        acting, not_acting = (
            constant
            + of_positive * sql.call("ABS", prices.if_positive)
            + of_negative * sql.call("ABS", prices.if_negative)
            for constant, of_positive, of_negative in (self.if_acting, self.if_not_acting)
        )
        return sql.where(gain_per_stake > 0, acting, not_acting)


def stake_terms(prices: Prices) -> Array:
    """Shape (3, rows): a constant, and the known stake with the event and without it."""
    return np.array([np.ones(len(prices.tp)), np.abs(gain_if_positive(prices)), np.abs(gain_if_negative(prices))])


Stakes = KnownStakes | EstimatedStakes


# The two-stage method for an experiment: what an action does to the event's chance, and to the amount.


Term = TypeVar("Term", bound=Arithmetic)


class IncrementalGain(Scorer, frozen=True, tag="caused"):
    """The first three describe a row whatever is done to it. The others are changes from there.

    A change in the chance p is in units of p(1 − p), and so is nearly one in the log-odds.
    """

    log_odds: AnyFunction
    if_positive: Amount
    if_negative: Amount
    idle_shift: Amount  # From p to the chance without an action.
    on_probability: Amount = field(name="on_chance")  # From that to the chance with this action.
    on_positive_amount: Amount
    on_negative_amount: Amount

    method: ClassVar[str] = "two-stage"

    def scores(self, batch: ModelInput) -> Scores:
        probability = logistic(score_of(self.log_odds, batch))
        return Scores.in_money(*self.gain_and_chances(probability, lambda amount: amount.score(batch), batch.prices))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        def of_price(cell: str) -> Contributions:
            usual = getattr(usual_prices, cell)
            by_price = no_prices(len(batch)).replace(**{cell: getattr(batch.prices, cell) - usual})
            return Contributions(usual, np.zeros(batch.matrix.shape), by_price)

        probability = self.log_odds.contributions(batch.matrix).through(logistic)
        gain, _, _ = self.gain_and_chances(
            probability, lambda each: each.contributions(batch), CELL_NAMES.map(of_price)
        )
        return gain

    def gain_and_chances(
        self, probability: Term, term_of: Callable[[Amount], Term], prices: CostMatrix[Term]
    ) -> tuple[Term, Term, Term]:
        """The gain, and the event's chance with the action and without it."""
        unit = probability * (1 - probability)
        lift = unit * term_of(self.on_probability)
        idle_probability = probability + unit * term_of(self.idle_shift)
        acting_probability = idle_probability + lift
        from_more_events = lift * (term_of(self.if_positive) - term_of(self.if_negative))
        from_amounts = probability * term_of(self.on_positive_amount) + (1 - probability) * term_of(
            self.on_negative_amount
        )
        idle_cost = prices.tn + idle_probability * (prices.fn - prices.tn)
        acting_cost = prices.fp + acting_probability * (prices.tp - prices.fp)
        return from_more_events + from_amounts + idle_cost - acting_cost, acting_probability, idle_probability

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        probability = _probability_sql(query, self.log_odds)
        gain, _, _ = self.gain_and_chances(probability, lambda amount: amount.sql(query), prices.cells)
        return SqlScores.in_money(query, gain)


# The fitted methods: from a batch to scores and expected gains.
#
# Each also splits its scores into contributions. A price's contribution is measured from its usual value.


# The least score of a row that is acted on. One that gains whatever happens gets it, where the function says otherwise.
LEAST_ACTING_SCORE = 1e-9


class Surrogate(Scorer, frozen=True, tag="surrogate"):
    function: AnyFunction
    gain_map: GainMap  # To the gain for each unit of stake or, with no `stakes`, to the gain itself.
    stakes: Stakes | None
    possible: PossibleGains

    method: ClassVar[str] = "surrogate"

    def scores(self, batch: ModelInput) -> Scores:
        return self.valued(self.function.score(batch.matrix), batch.prices)

    def valued(self, score: Array, prices: Prices) -> Scores:
        """The function's scores with their worth in money. Prices that settle a row's decision overrule its score."""
        expected_gain = self.gain_map(score)
        limits = self.possible.limits(prices)
        if self.stakes:
            expected_gain = with_sign_of(score, expected_gain * self.stakes.expected(expected_gain, prices, limits))
        if (is_settled := limits.are_one_sided).any():
            expected_gain = np.where(is_settled, self.possible.one_sided_gain(prices), expected_gain)
        score = np.where(decide(expected_gain), np.maximum(score, LEAST_ACTING_SCORE), np.minimum(score, 0))
        return Scores(score, expected_gain.clip(*limits))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        return self.function.contributions(batch.matrix)

    def gain_contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        """Those to the expected gain, at the usual prices."""

        def in_money(score: Array) -> Array:
            return self.valued(score, constant_prices(usual_prices, len(score))).expected_gain

        return self.function.contributions(batch.matrix).through(in_money)

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        score = query.value_of(self.function)
        gain, limits = self.gain_map.sql(query, score), self.possible.limits_sql(query, prices)
        if self.stakes:
            gain = _with_sign_sql(query, score, gain * query.named(self.stakes.sql(gain, prices, limits)))
        gain = query.named(sql.where(limits.are_one_sided, self.possible.one_sided_gain(prices.cells), gain))
        overruled = sql.where(gain > 0, sql.greatest(score, LEAST_ACTING_SCORE), sql.least(score, 0))
        return SqlScores(query.named(overruled), query.named(sql.clipped(gain, *limits)))

    def check(self, features: Sequence[Feature]) -> None:
        super().check(features)
        self.possible.check()
        self.gain_map.check()
        if isinstance(self.stakes, KnownStakes):
            is_per_stake = self.possible.has_two_outcomes and (np.abs(self.gain_map.gains) <= 1).all()
            require(is_per_stake, "the known stakes do not match the gains")


class Regression(Scorer, frozen=True, tag="regression"):
    gain: Amount  # Over and above the known gain of a negative row.
    possible: PossibleGains

    method: ClassVar[str] = "regression"

    def scores(self, batch: ModelInput) -> Scores:
        return Scores.in_money(self._whole_gain(self.gain.score(batch), batch.prices))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        learned = self.gain.contributions(batch)

        def within_limits(amount: Array, prices: Prices) -> Array:
            return np.asarray(self._whole_gain(amount, prices) - gain_if_negative(prices))

        base = float(within_limits(np.array([learned.base]), constant_prices(usual_prices, 1))[0])
        held = learned.shrunk_toward(within_limits(learned.base + learned.total(), batch.prices), base)
        return _with_negative_prices(held, batch.prices, usual_prices)

    def _whole_gain(self, learned: Array, prices: Prices) -> Array:
        return np.asarray((learned + gain_if_negative(prices)).clip(*self.possible.limits(prices)))

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        gain = self.gain.sql(query) + prices.if_negative
        return SqlScores.in_money(query, sql.clipped(gain, *self.possible.limits_sql(query, prices)))

    def check(self, features: Sequence[Feature]) -> None:
        super().check(features)
        self.possible.check()


class TwoStage(Scorer, frozen=True, tag="two-stage"):
    """The chance of the event, and the gain with and without it. Each amount is what the known prices leave out."""

    log_odds: AnyFunction
    if_positive: Amount
    if_negative: Amount

    method: ClassVar[str] = "two-stage"

    @property
    def main_function(self) -> Function:
        return self.log_odds

    def scores(self, batch: ModelInput) -> Scores:
        probability = logistic(score_of(self.log_odds, batch))
        if_positive = self.if_positive.score(batch) + gain_if_positive(batch.prices)
        if_negative = self.if_negative.score(batch) + gain_if_negative(batch.prices)
        return Scores.in_money(probability * if_positive + (1 - probability) * if_negative, probability)

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        probability = self.log_odds.contributions(batch.matrix).through(logistic)
        if_positive = _with_positive_prices(self.if_positive.contributions(batch), batch.prices, usual_prices)
        if_negative = _with_negative_prices(self.if_negative.contributions(batch), batch.prices, usual_prices)
        return probability * if_positive + (1 - probability) * if_negative

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        probability = _probability_sql(query, self.log_odds)
        with_event = probability * (self.if_positive.sql(query) + prices.if_positive)
        without_event = (1 - probability) * (self.if_negative.sql(query) + prices.if_negative)
        return SqlScores.in_money(query, with_event + without_event, probability)


def _with_positive_prices(amount: Contributions, prices: Prices, usual: CostMatrix[float]) -> Contributions:
    by_price = no_prices(len(prices.tp)).replace(tp=usual.tp - prices.tp, fn=prices.fn - usual.fn)
    return Contributions(amount.base + gain_if_positive(usual), amount.by_feature, by_price)


def _with_negative_prices(amount: Contributions, prices: Prices, usual: CostMatrix[float]) -> Contributions:
    by_price = no_prices(len(prices.fp)).replace(fp=usual.fp - prices.fp, tn=prices.tn - usual.tn)
    return Contributions(amount.base + gain_if_negative(usual), amount.by_feature, by_price)


class Average(Scorer, frozen=True, tag="average"):
    """A weighted mean of expected gains. Its probabilities are those of the members that have them."""

    members: tuple[Regression | TwoStage | IncrementalGain, ...]
    shares: tuple[Share, ...]

    @property
    def components(self) -> Sequence[Scorer]:
        return self.members

    def scores(self, batch: ModelInput) -> Scores:
        scores = [member.scores(batch) for member in self.members]
        expected_gain = sum(share * each.expected_gain for each, share in zip(scores, self.shares, strict=True))
        return Scores.in_money(
            np.asarray(expected_gain),
            self._mean_of_some([each.probability for each in scores]),
            self._mean_of_some([each.idle_probability for each in scores]),
        )

    def _mean_of_some(self, probabilities: list[Array | None]) -> Array | None:
        present = [
            (probability, share)
            for probability, share in zip(probabilities, self.shares, strict=True)
            if probability is not None
        ]
        if not present:
            return None
        return np.asarray(
            sum(share * probability for probability, share in present) / sum(share for _, share in present)
        )

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        total = Contributions(0.0, np.zeros(batch.matrix.shape))
        for member, share in zip(self.members, self.shares, strict=True):
            contributions = member.contributions(batch, usual_prices)
            total += contributions.scaled(share, share * contributions.base)
        return total

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        pairs = [(member.sql(query, prices), share) for member, share in zip(self.members, self.shares, strict=True)]
        gain = query.total([scores.expected_gain * share for scores, share in pairs])
        present = [(scores.probability, share) for scores, share in pairs if scores.probability]
        if not present:
            return SqlScores.in_money(query, gain)
        total = query.total([probability * share for probability, share in present])
        return SqlScores.in_money(query, gain, query.named(total / sum(share for _, share in present)))

    def check(self, features: Sequence[Feature]) -> None:
        for member in self.members:
            member.check(features)


Member = Surrogate | Regression | TwoStage | IncrementalGain
