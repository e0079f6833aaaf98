"""All that a scorer may see of some rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from edcli import parallel
from edcli.arrays import Array, fixed_sample, is_mixed, row_spans, take_rows, weighted_mean
from edcli.batches import Batch, take
from edcli.costs.spec import ActionSet, CostMatrix, Prices, constant_prices
from edcli.data.outcomes import Observations, Outcomes, Recorded
from edcli.errors import DataError
from edcli.features.kinds import Feature
from edcli.features.store import FeatureStore, StoredPart
from edcli.text import counted, mention


@dataclass(frozen=True, eq=False)
class ModelInput:
    matrix: Array  # (features, rows)
    prices: Prices  # Those of one action.
    # What each function has said of the matrix. Actions share it, and so score a shared function once.
    known_scores: dict[object, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.matrix.shape[1])

    def take(self, mask: Array) -> ModelInput:
        if mask.all():
            return self
        return ModelInput(self.matrix.compress(mask, axis=1), take(self.prices, mask))


# Training rows: their features, and what acting on each really gained.


@dataclass(frozen=True, eq=False)
class Effects(Batch):
    """An action's doubly robust effect on each row of an experiment, in parts. The arrays have shape (rows,)."""

    probability: Array  # Of the event, whatever was done, from a model that did not see the row.
    amount: Array  # As it was observed.
    on_event: Array
    idle_event: Array  # The event had nothing been done.
    on_positive_amount: Array  # Beyond what the change in the event explains.
    on_negative_amount: Array
    overlap: Array  # How much a row like this tells of the action against not acting.
    precision: Array  # The same over the outcome's variance, with a mean of 1.


@dataclass(frozen=True, eq=False)
class Examples:
    """For one action. The arrays have shape (rows,)."""

    store: FeatureStore
    gain: Array
    weight: Array
    event: Array  # What a two-stage model learns the chance of.
    prices: Prices
    effects: Effects | None = None  # In an experiment.

    def __len__(self) -> int:
        return len(self.gain)

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.store.features

    @property
    def is_gaining(self) -> Array:
        return np.asarray(self.gain > 0)

    @property
    def prices_depend_on_event(self) -> bool:
        return not (np.array_equal(self.prices.tp, self.prices.fp) and np.array_equal(self.prices.fn, self.prices.tn))

    @property
    def informative_weight(self) -> Array:
        """For least squares on the gain. In an experiment, a noisy row counts for less."""
        return self.weight * self.effects.precision if self.effects else self.weight

    def take(self, rows: Array) -> Examples:
        """The rows at some increasing positions."""
        return self if len(rows) == len(self) else self.taken_into(self.store.take(rows), rows)

    def taken_into(self, store: FeatureStore, rows: Array) -> Examples:
        """The same, where their features have been taken already."""
        return Examples(
            store,
            self.gain[rows],
            take_rows(self.weight, rows),
            self.event[rows],
            take(self.prices, rows),
            self.effects and self.effects.take(rows),
        )

    def sample(self, size: int) -> Examples:
        return self.take(fixed_sample(len(self), size))

    def as_batch(self) -> ModelInput:
        return ModelInput(self.store.matrix(), self.prices)

    def map_batches(self, work: Callable[[ModelInput, slice], Array]) -> Array:
        """A number for each row. `work` gets the rows a batch at a time, with the batch's span among them."""

        def on_part(job: tuple[StoredPart, slice]) -> Array:
            part, span = job
            return work(ModelInput(part(), self.prices.map(lambda price: price[span])), span)

        spans = row_spans(self.store.sizes)
        results = parallel.ahead(on_part, zip(self.store.parts, spans, strict=True))
        joined = np.empty(len(self))
        for span, values in zip(spans, results, strict=True):
            joined[span] = values
        return joined

    def rows_on_rarer_side(self) -> int:
        counts = self.weight > 0
        return int(min(np.count_nonzero(counts & self.is_gaining), np.count_nonzero(counts & (self.gain < 0))))


def take_for_each(actions: Sequence[Examples], rows: Array) -> list[Examples]:
    """The same rows of each action's examples. They share one store of features."""
    if len(rows) == len(actions[0]):
        return list(actions)
    store = actions[0].store.take(rows)
    return [examples.taken_into(store, rows) for examples in actions]


# From what a training file records to the examples that are learned from.


@dataclass(frozen=True, eq=False)
class Event:
    """What a two-stage model estimates the chance of. It has to happen on some rows but not all."""

    happens_on: Callable[[Outcomes], Array]
    words: str


def check_something_to_decide(recorded: Recorded, row_count: int, action_set: ActionSet, table_name: str) -> None:
    counts = recorded.weight > 0
    if not counts.any():
        raise DataError(f"{table_name}: every weight is 0, so there is nothing to learn from.")
    if isinstance(recorded, Observations):
        return
    flags = (
        f"{mention('--gamma')} and {mention('--value')}"
        if action_set.first.form == "value"
        else f"the label, {mention('--positive')} and the costs"
    )
    rows = counted(row_count, "row")
    gains = np.vstack([np.zeros(np.count_nonzero(counts)), recorded.gain[:, counts]])
    always_best = np.flatnonzero((gains == gains.max(axis=0)).all(axis=1))
    if len(always_best) and len(action_set) == 1:
        raise DataError(
            f"{table_name}: the gains are all on one side: acting {'loses' if always_best[0] else 'gains'} on none of "
            f"the {rows}, so there is nothing to decide. Check {flags}."
        )
    if len(always_best):
        raise DataError(
            f"{table_name}: '{action_set.names.for_all(always_best[0] - 1)}' is best on every one of the {rows}, so "
            f"there is nothing to decide. Check {flags}."
        )


def events_of(outcomes: Outcomes, action_set: ActionSet) -> list[Event]:
    """For each action."""
    return [_event_of(outcomes, action_set, action) for action in range(len(action_set))]


def _event_of(outcomes: Outcomes, action_set: ActionSet, action: int) -> Event:
    costs = action_set.costs[action]
    if costs.form != "value" or is_mixed(outcomes.event[action], outcomes.weight):
        return Event(lambda rows: rows.event[action], costs.event_words)
    if len(action_set) == 1:
        return Event(lambda rows: rows.gain[0] > 0, f"{costs.outcome_words} is above {costs.gamma}")
    mean = weighted_mean(outcomes.idle_cost, outcomes.weight)  # One event serves all the actions.
    return Event(lambda rows: rows.idle_cost > mean, "the highest value is above its mean in training")


def examples_of(store: FeatureStore, outcomes: Outcomes, action: int, event: Event, prices: list[Prices]) -> Examples:
    return Examples(store, outcomes.gain[action], outcomes.weight, event.happens_on(outcomes), prices[action])


def examples_of_outcome(store: FeatureStore, seen: Observations) -> Examples:
    """An experiment's outcome, whatever was done. Acting on a row gains as much as that is above its mean."""
    outcome = seen.outcome
    mean = weighted_mean(outcome, seen.weight)
    event = seen.event if is_mixed(seen.event, seen.weight) else outcome > mean
    prices = constant_prices(CostMatrix(tp=mean, fp=mean, fn=0.0, tn=0.0), len(seen))
    return Examples(store, outcome - mean, seen.weight, event, prices)


# Which rows tell one decision from another, over all the actions.


# The same rows, for each action.
ActionExamples = Sequence[Examples]


def sides_of(actions: ActionExamples) -> Array:
    """A mask that parts the rows in two. The rarer side is the one that is short of evidence."""
    first = actions[0]
    if first.effects:
        amount = first.effects.amount
        return np.asarray(amount > amount.mean()) if first.event.all() else first.event
    if len(actions) == 1:
        return first.is_gaining
    in_hindsight = np.argmax([np.zeros(len(first)), *(examples.gain for examples in actions)], axis=0)
    return np.asarray(in_hindsight == np.bincount(in_hindsight).argmax())


def rows_on_rarer_side(actions: ActionExamples) -> int:
    if len(actions) == 1 and not actions[0].effects:
        return actions[0].rows_on_rarer_side()
    sides = sides_of(actions)[actions[0].weight > 0]
    return int(min(sides.sum(), (~sides).sum()))


def weightiest_gain(actions: ActionExamples) -> Array:
    return max((examples.gain for examples in actions), key=lambda gain: np.abs(gain).sum())
