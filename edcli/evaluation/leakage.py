"""Leakage: columns that give the outcome away, as those do that were written after it.

One that does so alone is left out. Where only several do so together, nothing tells which is at fault, so `fit` stops.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edcli.arrays import Array, own_generator, subsample
from edcli.data.examples import Examples, ModelInput
from edcli.data.outcomes import Outcomes
from edcli.errors import UsageError
from edcli.evaluation.profit import savings
from edcli.features.kinds import Feature, TextFeature, category_codes, least_level_rows
from edcli.features.words import incidence, terms_in
from edcli.log import Log
from edcli.models.base import Configuration, Settings
from edcli.models.model import FittedAction, FittedModel
from edcli.models.scores import decide
from edcli.text import figure, joined, mention, quoted
from edcli.training.folds import FoldRules, make_folds
from edcli.training.read import TrainingSet
from edcli.training.samples import draw_sample
from edcli.training.selection import Comparison, compare

_SAMPLE_ROWS = 20_000
_LEAST_ROWS_ON_A_SIDE = 5
_LEAKING_ACCURACY = 0.98
# A table is too small to show a leak if some column would sort its rows by chance more often than this.
_SIGNIFICANCE = 1e-5
_LEAST_RARE_ROWS = 15
_TELLING_WORDS = 5
# A mark is a leak if the first share of the rare rows have it, and at most the second share of the others.
_MARKS = (0.99, 0.25), (0.93, 0.06)
# So it is if this share of the rare rows have it, and so many, and nearly all who have it are rare rows.
_MANY, _LEAST_SURE_ROWS, _NEARLY_ALL = 0.25, 40, 0.99

# The search among several columns needs so many rows on each side, and takes so many, of at most so many columns.
_LEAST_JOINT_ROWS, _JOINT_ROWS, _JOINT_COLUMNS = 30, 500, 200
_JOINT_ACCURACY = 0.99
# A model is too good only on so many rows a side, and if one of its first columns holds up this much of its accuracy.
_LEAST_JUDGED_ROWS, _MOST_SUSPECTS, _LEAST_FALL = 100, 10, 0.15
# A sum of columns is the outcome if, on this share of the rows, it is off by at most this share of the usual outcome.
_EXACT_ROWS_SHARE, _EXACT_ERROR = 0.95, 0.02
# A column has a part in a joint leak if it moves the result by this share of what the strongest does.
_LEAST_PART_IN_SUM, _LEAST_PART_IN_MODEL = 0.02, 0.2


def without_leaks(training: TrainingSet, log: Log) -> TrainingSet:
    """Leave out each column that gives the outcome away, or raise `UsageError` if that cannot put things right."""
    known, signs = training.known_columns, dict[str, str]()
    prices = set(training.action_set.known_columns() if training.action_set.first.form == "value" else ())
    for examples in training.examples_as_recorded:
        signs = find_leaks(examples.with_weight(), prices) | signs
    _warn_of_leaking_costs(training, signs, log)
    training = _leaving_out(training, {name: sign for name, sign in signs.items() if name not in known}, log)
    for action in range(len(training.examples_as_recorded)):
        examples = training.examples_as_recorded[action].with_weight()
        together = _leaking_together(examples)
        if not together or _known_columns_tell(examples, examples.event, known):
            continue
        if len(suspects := [name for name in together if name not in known]) > 1:
            raise _joint_leak(suspects)
        sign = f"gives the outcome away with {_listed([name for name in together if name in known])}"
        training = _leaving_out(training, dict.fromkeys(suspects, sign), log)
    return training


def _leaving_out(training: TrainingSet, signs: dict[str, str], log: Log) -> TrainingSet:
    """Leave out some columns, each of which comes with the words that say how it leaks."""
    if not signs:
        return training
    if len(signs) == len(training.store.features):
        name, sign = next(iter(signs.items()))
        raise UsageError(
            f"Column {quoted(name)} {sign}, and no other is left to learn from. If it is known when deciding, say so "
            f"with {mention('--known', quoted(name))}."
        )
    claim = _claim_of(training)
    for name, sign in signs.items():
        log.warn(
            f"Column {quoted(name)} {sign}, so it is left out.{claim} If it is known when deciding, say so with "
            f"{mention('--known', quoted(name))}. If not, {mention('--ignore', quoted(name))} ends this warning."
        )
    return training.without(signs, "a leak, as it gives the outcome away")


def _claim_of(training: TrainingSet) -> str:
    """Say what a quick model of all the columns earns out of fold. An experiment records no gains to add up."""
    recorded = training.recorded
    if not isinstance(recorded, Outcomes):
        return ""
    sample = draw_sample(training.examples_as_recorded, _SAMPLE_ROWS)
    gain, weight = recorded.gain[:, sample.rows], sample.actions[0].weight * sample.weight_scale
    folds = make_folds(gain[0], Settings().cv, 0, FoldRules())
    choice = compare(
        [Configuration("two-stage", "linear")], sample.actions, Settings(penalty=1e-5), folds, Log()
    ).choice
    profit = float((choice.decisions * gain).sum(axis=0) @ weight)
    saved = savings(profit, max(0.0, *(gain @ weight)), float(recorded.idle_cost[sample.rows] @ weight))
    if profit <= max(0.0, *(gain @ weight)):  # There are too few rows to show it.
        return ""
    return f" With it, fit would have claimed a profit of about {figure(profit)}" + (
        "." if saved is None else f", and savings of {saved:.0%}."
    )


def _warn_of_leaking_costs(training: TrainingSet, signs: dict[str, str], log: Log) -> None:
    """Warn of a cost's column that gives the outcome away. The costs say that it is known, so it has to stay."""
    for name, sign in signs.items():
        if name in training.known_columns and name not in training.flags.known:
            log.warn(
                f"Column {quoted(name)} {sign}, but counts as known when deciding, since it is in a cost. If it is "
                f"only known afterwards, the figures are too good: use {mention('--ignore', quoted(name))}, which "
                f"keeps it in the cost. If not, {mention('--known', quoted(name))} ends this warning."
            )


def _joint_leak(names: Sequence[str]) -> UsageError:
    start = f"Together, the columns {_listed(names)} give" if len(names) > 1 else f"With others, {_listed(names)} gives"
    return UsageError(
        f"{start} the outcome away, so the figures would be too good. Leave out any that was written after the "
        f"outcome with {mention('--ignore')}, and name those that are known when deciding with {mention('--known')}."
    )


def _listed(names: Sequence[str]) -> str:
    return joined(list(map(quoted, names)))


# One column alone.


def find_leaks(examples: Examples, settling: set[str]) -> dict[str, str]:
    """Find the features that give the outcome away, each with what shows it.

    If one of the `settling` columns tells the best decision, as a price can, then others may rightly do so too.
    """
    signs: dict[str, str] = {}
    for outcome in _outcomes_of(examples):
        separating = _separating_features(examples, outcome)
        if settling.isdisjoint(separating) or not np.array_equal(outcome, examples.is_gaining):
            signs = (dict(_marking_features(examples)) if outcome is examples.event else {}) | signs
            signs |= dict.fromkeys(separating, "gives the outcome away by itself")
    return {feature.name: signs[feature.name] for feature in examples.features if feature.name in signs}


def _outcomes_of(examples: Examples) -> list[Array]:
    """List the masks that a leak may show: the event, and the rows that gain."""
    hindsight = examples.is_gaining
    return [examples.event] if np.array_equal(examples.event, hindsight) else [examples.event, hindsight]


def _known_columns_tell(examples: Examples, outcome: Array, known: set[str]) -> bool:
    return not known.isdisjoint(_separating_features(examples, outcome))


def _separating_features(examples: Examples, outcome: Array) -> list[str]:
    """List the features that alone tell an outcome on nearly every row of both its sides."""
    sides = [subsample(_SAMPLE_ROWS // 4, np.flatnonzero(side)) for side in (outcome, ~outcome)]
    rows, rarer_rows = np.sort(np.concatenate(sides)), min(map(len, sides))
    orders = math.comb(len(rows), min(rarer_rows, 50))
    if rarer_rows < _LEAST_ROWS_ON_A_SIDE or orders < len(examples.features) / _SIGNIFICANCE:
        return []
    columns = zip(examples.features, examples.store.take(rows).matrix(), strict=True)
    return [
        feature.name for feature, values in columns if _accuracy(feature, values, outcome[rows]) >= _LEAKING_ACCURACY
    ]


def _marking_features(examples: Examples) -> Iterator[tuple[str, str]]:
    """Yield the features that mark the rows with the rarer outcome, as a visit marks every buyer."""
    sides = sorted((np.flatnonzero(examples.event), np.flatnonzero(~examples.event)), key=len)
    if len(sides[0]) < _LEAST_RARE_ROWS:
        return
    which = "positive" if examples.event[sides[0][0]] else "negative"
    samples = [examples.store.take(subsample(_SAMPLE_ROWS // 4, rows)).matrix() for rows in sides]
    for index, feature in enumerate(examples.features):
        rare, others = (_comparable(sample[index]) for sample in samples)
        for what, has_mark in (
            ("has one value on", partial(np.equal, _commonest(rare))),
            ("differs from its usual value on", partial(np.not_equal, _commonest(others))),
        ):
            on_rare, on_others = has_mark(rare).mean(), has_mark(others).mean()
            is_leak = any(on_rare >= rare_share and on_others <= other_share for rare_share, other_share in _MARKS)
            if not is_leak and on_rare >= _MANY and on_others <= 1 - _NEARLY_ALL:  # Only all the rows can tell.
                is_marked = has_mark(_comparable(examples.store.select([index]).matrix()[0]))
                is_leak = is_marked[sides[0]].sum() >= max(_LEAST_SURE_ROWS, _NEARLY_ALL * is_marked.sum())
            if is_leak:
                yield feature.name, f"{what} {on_rare:.0%} of the {which} rows, but on {on_others:.0%} of the others"
                break


def _comparable(values: Array) -> Array:
    """Make missing a value like any other."""
    return np.asarray(np.nan_to_num(values, nan=np.inf))


def _accuracy(feature: Feature, values: Array, outcome: Array) -> float:
    if isinstance(feature, TextFeature) and not feature.vocabulary:
        return _accuracy_by_words(feature.texts_of(values), outcome)
    return (_accuracy_by_threshold if feature.is_ordered else _accuracy_by_level)(values, outcome)


def _commonest(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _accuracy_by_level(values: Array, outcome: Array) -> float:
    """Return the balanced accuracy of a vote in each level, leaving one out, lest small levels look like a leak."""
    codes = category_codes(values)
    vote = np.where(outcome, 1 / outcome.sum(), -1 / (~outcome).sum())
    others_votes = np.bincount(codes, vote)[codes] - vote
    others_agree = others_votes * np.sign(vote) > 1e-12
    return float(np.abs(vote)[others_agree].sum() / 2)


def _accuracy_by_words(texts: list[str], outcome: Array) -> float:
    """Return the balanced accuracy of looking for a few words, such as `repaid`. A good signal is spread over many."""
    rows, words, terms = incidence(map(terms_in, texts))
    if not terms:
        return 0.5
    is_common = np.bincount(words) >= least_level_rows(len(texts))
    vote, best = np.where(outcome, 1 / outcome.sum(), -1 / (~outcome).sum()), 0.0
    for votes_left in (vote, -vote):
        found = 0.0
        for _ in range(_TELLING_WORDS):
            by_word = np.bincount(words, votes_left[rows]) * is_common
            found += max(by_word.max(), 0)
            votes_left[rows[words == by_word.argmax()]] = 0
        best = max(best, found)
    return 0.5 + best / 2


def _accuracy_by_threshold(values: Array, outcome: Array) -> float:
    """Return the balanced accuracy at the best threshold. Missing values go to the side that suits them."""
    is_present = ~np.isnan(values)
    with_outcome, without_outcome = np.sort(values[outcome & is_present]), np.sort(values[~outcome & is_present])
    thresholds = min(with_outcome, without_outcome, key=len)
    thresholds = thresholds[:: max(1, len(thresholds) // 500)]

    def imbalance(rows_with: Array | int, rows_without: Array | int) -> Array:
        """Return a group's share of the rows with the outcome, less its share of those without."""
        return np.asarray(rows_with / outcome.sum() - rows_without / (~outcome).sum())

    below = [
        imbalance(with_outcome.searchsorted(thresholds, side), without_outcome.searchsorted(thresholds, side))
        for side in ("left", "right")
    ]
    low = np.concatenate([*below, [0.0]])
    present = imbalance(len(with_outcome), len(without_outcome))
    high, missing = present - low, -present
    # Each of the three groups is classed as the side that it leans to.
    return float(0.5 + (np.abs(low) + np.abs(high) + abs(missing)).max() / 4)


# Several columns together.


def _leaking_together(examples: Examples) -> list[str]:
    """Name some numbers or dates whose sum is the outcome, or two whose order tells it, if there are any."""
    indices = [index for index, feature in enumerate(examples.features) if feature.kind in ("number", "date")]
    sides = [subsample(_JOINT_ROWS, np.flatnonzero(side)) for side in (examples.event, ~examples.event)]
    if not 2 <= len(indices) <= _JOINT_COLUMNS or min(map(len, sides)) < _LEAST_JOINT_ROWS:
        return []
    sample, features = examples.take(np.sort(np.concatenate(sides))), [examples.features[index] for index in indices]
    matrix = sample.store.matrix()[indices] + np.array([[feature.offset] for feature in features])
    found = _terms_of_sum(matrix, sample.gain) or _terms_of_sum(matrix, sample.event.astype(float))
    return [features[index].name for index in found or _compared_pair(matrix, sample.event)]


def _terms_of_sum(matrix: Array, target: Array) -> list[int]:
    """Find the columns of which the target is a weighted sum, as a gift is a new total less the old one."""
    deviation = np.abs(target - np.quantile(target, 0.5, method="lower"))
    if len(target) < 5 * len(matrix) or not deviation.any():
        return []
    centred = np.nan_to_num(matrix) - np.nan_to_num(matrix).mean(axis=1, keepdims=True)
    columns = centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-300)
    sizes = np.linalg.lstsq(columns.T, target - target.mean(), rcond=1e-6)[0]
    is_exact = np.abs(sizes @ columns + target.mean() - target) <= _EXACT_ERROR * np.median(deviation[deviation > 0])
    if min(is_exact.mean(), is_exact[deviation > 0].mean()) < _EXACT_ROWS_SHARE:
        return []
    terms = np.flatnonzero(np.abs(sizes) >= _LEAST_PART_IN_SUM * np.abs(sizes).max()).tolist()
    return list(terms) if len(terms) > 1 else []


def _compared_pair(matrix: Array, event: Array) -> list[int]:
    """Find two columns whose order tells the event, as the sum paid and the sum owed do."""
    vote = np.where(event, 1 / event.sum(), -1 / (~event).sum())
    for first, values in enumerate(matrix[:-1]):
        above, below = ((order(matrix[first + 1 :], values) * vote).sum(axis=1) for order in (np.greater, np.less))
        # Each of the three groups, of which the last has the ties and missing values, goes to its likelier side.
        accuracy = 0.5 + (np.abs(above) + np.abs(below) + np.abs(above + below)) / 4
        if accuracy.max() >= _JOINT_ACCURACY:
            return [first, first + 1 + int(accuracy.argmax())]
    return []


def check_not_too_good(model: FittedModel, training: TrainingSet, comparison: Comparison) -> None:
    """Refuse a model that is right on nearly every held-out row, unless it needs only known columns to be so."""
    if model.treatment:
        return
    known = training.known_columns
    is_held_out = comparison.folds.is_held_out & (training.examples_as_recorded[0].weight > 0)
    for action, examples, score in zip(
        model.actions, training.examples_as_recorded, comparison.choice.score, strict=True
    ):
        is_gaining = examples.is_gaining
        sides = [np.flatnonzero(is_held_out & side) for side in (is_gaining, ~is_gaining)]
        if (
            min(map(len, sides)) < _LEAST_JUDGED_ROWS
            or _balanced_accuracy(score[is_held_out], is_gaining[is_held_out]) < _JOINT_ACCURACY
        ):
            continue
        sample = examples.take(np.sort(np.concatenate([subsample(_JOINT_ROWS, rows) for rows in sides])))
        suspects = [name for name in _needed_columns(action, sample) if name not in known]
        weighted = examples.with_weight()
        if suspects and not _known_columns_tell(weighted, weighted.is_gaining, known):
            raise _joint_leak(suspects)


def _needed_columns(action: FittedAction, sample: Examples) -> list[str]:
    """Name the columns whose shuffling spoils the decisions most, among those that move the scores most."""
    batch, order = sample.as_batch(), own_generator(0).permutation(len(sample))

    def accuracy_without(name: str | None) -> float:
        is_shuffled = np.array([[feature.name == name] for feature in sample.features])
        shuffled = ModelInput(np.where(is_shuffled, batch.matrix[:, order], batch.matrix), batch.prices)
        return _balanced_accuracy(action.scores(shuffled).score, sample.is_gaining)

    accuracy = accuracy_without(None)
    falls = {each.name: accuracy - accuracy_without(each.name) for each in action.training.influences[:_MOST_SUSPECTS]}
    if max(falls.values()) < _LEAST_FALL:  # Many columns share the work, as in any easy task.
        return []
    return [name for name, fall in falls.items() if fall >= _LEAST_PART_IN_MODEL * max(falls.values())]


def _balanced_accuracy(score: Array, is_gaining: Array) -> float:
    return float((decide(score[is_gaining]).mean() + 1 - decide(score[~is_gaining]).mean()) / 2)
