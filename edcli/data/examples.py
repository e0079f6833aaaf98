"""Training examples, which are made from what a file records, and the input of a fitted model's scorers."""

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
    """All that a scorer may see of some rows."""

    matrix: Array  # (features, rows)
    prices: Prices  # Those of one action.
    # Each function's scores on the matrix. Actions share this, and so score a shared function once.
    known_scores: dict[object, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.matrix.shape[1])

    def take(self, mask: Array) -> ModelInput:
        if mask.all():
            return self
        return ModelInput(self.matrix.compress(mask, axis=1), take(self.prices, mask))


@dataclass(frozen=True, eq=False)
class Effects(Batch):
    """An action's doubly robust effect on each row of an experiment, in parts. The arrays have shape (rows,)."""

    probability: Array  # The out-of-fold probability of the event, whatever was done.
    amount: Array  # What the row was seen to earn beyond the known prices.
    on_event: Array  # The uplift in the event's probability.
    idle_event: Array  # The event had nothing been done.
    on_positive_amount: Array  # The uplift in the amount, beyond what that in the event explains.
    on_negative_amount: Array
    overlap: Array  # How informative a row like this is about the action against not acting.
    precision: Array  # The overlap over the outcome's variance, with a mean of 1.


@dataclass(frozen=True, eq=False)
class Examples:
    """The training rows of one action: their features, and what acting really gained. The arrays have shape (rows,)."""

    store: FeatureStore
    gain: Array
    weight: Array
    event: Array  # What a two-stage model learns the probability of.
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
        """The weights for least squares on the gain. In an experiment, a noisy row counts for less."""
        return self.weight * self.effects.precision if self.effects else self.weight

    def take(self, rows: Array) -> Examples:
        """Pick the rows at some increasing indices."""
        return take_for_actions([self], rows)[0]

    def with_weight(self) -> Examples:
        """Pick the rows that have a weight."""
        return self if self.weight.all() else self.take(np.flatnonzero(self.weight))

    def sample(self, size: int) -> Examples:
        """Pick at most `size` rows at random, the same on every run."""
        return self.take(fixed_sample(len(self), size))

    def as_batch(self) -> ModelInput:
        """Join all the rows in memory, as a scorer's input."""
        return ModelInput(self.store.matrix(), self.prices)

    def map_batches(self, work: Callable[[ModelInput, slice], Array]) -> Array:
        """Work out a number for each row, in parallel. `work` gets a batch of the rows, and its span among them."""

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
        """Count the rows that gain or those that lose, whichever are fewer. Rows with no weight do not count."""
        gain = self.gain[self.weight > 0]
        return int(min(np.count_nonzero(gain > 0), np.count_nonzero(gain < 0)))


# The same rows, for each action.
ActionExamples = Sequence[Examples]


def take_for_actions(actions: ActionExamples, rows: Array) -> list[Examples]:
    """Pick the rows at some increasing indices from each action's examples, which share one store of features."""
    if len(rows) == len(actions[0]):
        return list(actions)
    store = actions[0].store.take(rows)
    return [
        Examples(
            store,
            examples.gain[rows],
            take_rows(examples.weight, rows),
            examples.event[rows],
            take(examples.prices, rows),
            examples.effects and examples.effects.take(rows),
        )
        for examples in actions
    ]


def sides_of(actions: ActionExamples) -> Array:
    """Return a mask that splits the rows in two, over all the actions. The rarer side is the one short of evidence."""
    first = actions[0]
    if first.effects:
        amount = first.effects.amount
        return np.asarray(amount > amount.mean()) if first.event.all() else first.event
    if len(actions) == 1:
        return first.is_gaining
    in_hindsight = np.argmax([np.zeros(len(first)), *(examples.gain for examples in actions)], axis=0)
    return np.asarray(in_hindsight == np.bincount(in_hindsight).argmax())


def rows_on_rarer_side(actions: ActionExamples) -> int:
    """Count the rows with a weight on the rarer side, over all the actions."""
    if len(actions) == 1 and not actions[0].effects:
        return actions[0].rows_on_rarer_side()
    sides = sides_of(actions)[actions[0].weight > 0]
    return int(min(sides.sum(), (~sides).sum()))


def highest_stake_gain(actions: ActionExamples) -> Array:
    """Pick the gains of the action with the most at stake."""
    return max((examples.gain for examples in actions), key=lambda gain: np.abs(gain).sum())


# From what a training file records to examples.


def check_something_to_decide(recorded: Recorded, row_count: int, action_set: ActionSet, table_name: str) -> None:
    """Refuse training rows that have no weight, or on all of which the same decision is best."""
    has_weight = (recorded.weight if isinstance(recorded, Observations) else recorded.learning_weight) > 0
    if not has_weight.any():
        raise DataError(f"{table_name}: every weight is 0, so there is nothing to learn from.")
    if isinstance(recorded, Observations):
        return
    flags = (
        f"{mention('--gamma')} and {mention('--value')}"
        if action_set.first.form == "value"
        else f"the label, {mention('--positive')} and the costs"
    )
    rows = counted(row_count, "row")
    gains = np.vstack([np.zeros(np.count_nonzero(has_weight)), recorded.gain[:, has_weight]])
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


@dataclass(frozen=True, eq=False)
class Event:
    """What a two-stage model estimates the probability of. It has to happen on some rows but not all."""

    happens_on: Callable[[Outcomes], Array]
    words: str


def events_of(outcomes: Outcomes, action_set: ActionSet) -> list[Event]:
    """Choose each action's event. Where a value is above 0 on all rows or on none, another threshold is used."""
    return [_event_of(outcomes, action_set, action) for action in range(len(action_set))]


def _event_of(outcomes: Outcomes, action_set: ActionSet, action: int) -> Event:
    costs = action_set.costs[action]
    if costs.form != "value" or is_mixed(outcomes.event[action], outcomes.learning_weight):
        return Event(lambda rows: rows.event[action], costs.event_words)
    if len(action_set) == 1:
        return Event(lambda rows: rows.gain[0] > 0, f"{costs.outcome_words} is above {costs.gamma}")
    mean = weighted_mean(outcomes.idle_cost, outcomes.learning_weight)  # One event serves all the actions.
    return Event(lambda rows: rows.idle_cost > mean, "the highest value is above its mean in training")


def examples_of(store: FeatureStore, outcomes: Outcomes, action: int, event: Event, prices: list[Prices]) -> Examples:
    """Make one action's examples. `prices` has those of every action."""
    return Examples(store, outcomes.gain[action], outcomes.learning_weight, event.happens_on(outcomes), prices[action])


def examples_of_outcome(store: FeatureStore, seen: Observations) -> Examples:
    """Make examples of an experiment's outcome, whatever was done. A row's gain is its outcome less the mean."""
    outcome = seen.outcome
    mean = weighted_mean(outcome, seen.weight)
    event = seen.event if is_mixed(seen.event, seen.weight) else outcome > mean
    prices = constant_prices(CostMatrix(tp=mean, fp=mean, fn=0.0, tn=0.0), len(seen))
    return Examples(store, outcome - mean, seen.weight, event, prices)
