"""Which rows tell one decision from another, over all the actions."""

from collections.abc import Sequence

import numpy as np

from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array
from edcli.training.settings import Recipe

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


def suited(recipe: Recipe, examples: Examples) -> Recipe:
    """A surrogate learns only the side, so an action that never loses, or never gains, needs another method."""
    return Recipe("two-stage", recipe.learner) if recipe.loss and not examples.rows_on_rarer_side() else recipe
