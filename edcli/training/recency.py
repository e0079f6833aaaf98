"""How much a log's older cut-offs count in learning. They help in a steady world, and hurt in a changing one."""

from dataclasses import replace

import numpy as np

from edcli.arrays import Array, subsample
from edcli.data.examples import Examples
from edcli.log import Log
from edcli.models.base import Configuration, Settings
from edcli.training.candidates import CrossValidator
from edcli.training.folds import Folds
from edcli.training.read import TrainingSet

# What each cut-off weighs against the next. The first stands unless another does better by so many standard errors.
_DECAYS, _STANDARD_ERRORS = (0.5, 1.0, 0.1), 2
_SAMPLE_ROWS = 40_000
_PENALTY = 1e-3


def with_recency_weights(training: TrainingSet, log: Log) -> TrainingSet:
    """Weigh the cut-offs by the decay under which the earlier ones best predict the last."""
    if training.time is None:
        return training
    cutoffs, index = np.unique(training.time, return_inverse=True)
    age, decay = len(cutoffs) - 1 - index, _DECAYS[0]
    if len(cutoffs) > 2:
        rows = subsample(_SAMPLE_ROWS, np.arange(len(age)))
        sample = training.examples_as_recorded[0].take(rows)
        usual, *others = (_errors_at_last_cutoff(sample, age[rows], each) for each in _DECAYS)
        falls = {each: usual - errors for each, errors in zip(_DECAYS[1:], others, strict=True)}
        clear = [each for each, fall in falls.items() if fall.sum() > _STANDARD_ERRORS * np.linalg.norm(fall)]
        decay = max(clear, key=lambda each: falls[each].sum(), default=decay)
    if decay < 1:
        log.note(f"In learning, each cut-off counts {decay:.0%} as much as the next.")
    return replace(training, recency_weight=decay**age)


def _errors_at_last_cutoff(examples: Examples, age: Array, decay: float) -> Array:
    """Return each last row's weighted squared error in the event, under a linear model of the earlier rows."""
    is_last = age == 0
    folds = Folds(np.where(is_last, 0, -1), 1, first_later_fold=is_last.astype(int))
    decayed = replace(examples, weight=examples.weight * decay ** (age - 1.0))
    [candidate] = CrossValidator(Settings(penalty=_PENALTY), [decayed], folds).candidates(
        Configuration("two-stage", "linear")
    )
    last = examples.take(np.flatnonzero(is_last))
    return np.asarray(
        last.weight * np.square(last.event - candidate.fold_members[0].scores(last.as_batch()).probability)
    )
