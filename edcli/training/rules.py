"""`--learner rules`: training a tree on a blend of the realised gains and the automatic choice's expected gains.

One large gift can bend a tree that sees only what happened. The full model's gains are far less noisy, and a little of
the realised ones settles what it leaves open. Each fold's tree learns from that fold's model, so its figures hold.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edcli import parallel
from edcli.arrays import Array, by_action
from edcli.data.examples import ActionExamples, ModelInput, take_for_actions
from edcli.errors import DataError
from edcli.features.kinds import Feature
from edcli.log import Log
from edcli.models.base import Configuration, Settings
from edcli.models.rules import Node, Split, Tree, can_be_asked
from edcli.models.scorers import Rule, Scorer, Surrogate
from edcli.models.scores import Choice, action_taken
from edcli.text import quoted
from edcli.training.candidates import SharedWork
from edcli.training.folds import FoldRules, Folds
from edcli.training.read import TrainingSet
from edcli.training.samples import draw_sample, in_memory_size
from edcli.training.selection import Contender
from edcli.training.train import (
    FittedConfiguration,
    Trained,
    TrainedAction,
    calibrate,
    following_fixed_costs,
    train,
    validation_folds,
)
from edcli.training.tree_search import Fork, best_tree

_RULES = Configuration("rules", "rules")
_USUAL_DEPTHS = (1, 2, 3)
_SEARCHED_ROWS = 200_000
_SHARE_OF_MODEL = 0.95
# A shallower rule earns as much if it is behind by less than a standard error, or by this share of the best one's lead.
_NEGLIGIBLE_SHARE = 0.02
_GAIN_DIGITS = 4


class _ProgressOnly(Log):
    """A log for the automatic choice, whose notes are about a model that the user will not get."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._log.progress(text, done, total)


def for_a_rule(training: TrainingSet) -> TrainingSet:
    """Keep only the features that a rule can ask about. The automatic choice has the others too."""
    texts = [feature.name for feature in training.store.features if feature.vocabulary]
    if not (indices := _askable(training.store.features)):
        raise DataError(f"There is no usable feature: {quoted(texts[0])} is free text, which a rule cannot use.")
    kept = [training.feature_indices[index] for index in indices]
    return training.without(texts, "free text, which a rule cannot use").with_features(kept)


def _askable(features: Sequence[Feature]) -> list[int]:
    return [index for index, feature in enumerate(features) if can_be_asked(feature)]


def train_rules(
    actions: ActionExamples,
    settings: Settings,
    rules: FoldRules,
    shared: SharedWork,
    log: Log,
    training: TrainingSet,
) -> Trained:
    """Do as `train` does, for one tree that serves all the actions. It reads the features of `for_a_rule`."""
    folds, depths = (
        validation_folds(actions, settings, rules, log),
        (settings.depth,) if settings.depth else _USUAL_DEPTHS,
    )
    left_open = following_fixed_costs(settings.replace(learner=None, method=None, depth=None), training, Log())
    automatic = train(actions, left_open, rules, shared, _ProgressOnly(log), training.distributed_examples())
    comparison, final_scorers = automatic.comparison, [each.scorer for each in automatic.actions]

    log.progress("Searching for the rule")
    asked = [replace(examples, store=examples.store.select(_askable(examples.features))) for examples in actions]
    jobs = [(np.arange(len(actions[0])), final_scorers)]
    if folds and comparison:
        jobs += [
            (folds.training(fold), list(each)) for fold, each in enumerate(zip(*comparison.fold_scorers, strict=True))
        ]
    final, *of_folds = parallel.each(
        lambda job: _rules_by_depth(take_for_actions(actions, job[0]), job[1], depths), jobs
    )

    if folds and comparison:
        choices = [_out_of_fold([each[index] for each in of_folds], folds, asked) for index in range(len(depths))]
        earned = _earnings(choices, _blend(actions, comparison.choice.expected_gain), actions)
        # Each fold takes the depth that the other folds would choose.
        scorers = [
            by_depth[_least_that_earns_as_much(earned[:, folds.is_held_out & (folds.of_row != fold)])]
            for fold, by_depth in enumerate(of_folds)
        ]
        chosen, choice = (
            final[_least_that_earns_as_much(earned[:, folds.is_held_out])],
            _out_of_fold(scorers, folds, asked),
        )
        comparison = replace(
            comparison,
            choice=choice,
            fold_scorers=list(map(list, zip(*scorers, strict=True))),
            contenders=[Contender(_RULES, [], choice.take(comparison.sample_rows))],
            shares=[1.0],
            automatic_choice=comparison.choice,
        )
    else:
        choices = [Choice(gain, gain) for gain in (_expected_gains(scorers, asked) for scorers in final)]
        earned = _earnings(choices, _blend(actions, _expected_gains(final_scorers, actions)), actions)
        chosen = final[_least_that_earns_as_much(earned)]
    rows = min(len(actions[0]), _sample_size(actions))
    return Trained(
        [TrainedAction(rule, [FittedConfiguration(_RULES, rule, [], rows)], [1.0]) for rule in chosen], comparison
    )


def _sample_size(actions: ActionExamples) -> int:
    return min(_SEARCHED_ROWS, in_memory_size(len(actions[0].features)))


def _rules_by_depth(actions: ActionExamples, full_model: Sequence[Scorer], depths: Sequence[int]) -> list[list[Rule]]:
    """Find the best tree of each depth, as a scorer for each action."""
    weighted = take_for_actions(actions, np.flatnonzero(actions[0].weight))
    if not len(weighted[0]):
        return [[Rule(Tree(Node(0, 0.0))) for _ in actions] for _ in depths]
    sample = draw_sample(weighted, _sample_size(actions))
    full_model = [
        calibrate(scorer, examples, None) if isinstance(scorer, Surrogate) else scorer
        for scorer, examples in zip(full_model, sample.actions, strict=True)
    ]
    gain, first = _blend(sample.actions, _expected_gains(full_model, sample.actions)), sample.actions[0]
    store = first.store.select(_askable(first.features))
    matrix, stands_for = store.matrix(), first.weight * sample.weight_scale / weighted[0].weight[sample.rows]

    def nodes(fork: Fork | None, rows: Array) -> list[Node]:
        """Make each action's node of some rows. Two leaves that decide alike become one."""
        means = gain[:, rows] @ first.weight[rows] / first.weight[rows].sum()
        leaves = [Node(round(stands_for[rows].sum()), float(f"{mean:.{_GAIN_DIGITS}g}")) for mean in means]
        if fork is None:
            return leaves
        is_yes = fork.question.answers(matrix)[rows]
        yes, no = nodes(fork.yes, rows[is_yes]), nodes(fork.no, rows[~is_yes])
        if not (yes[0].split or no[0].split) and _decision(yes) == _decision(no):
            return leaves
        return [leaf.replace(split=Split(fork.question, *pair)) for leaf, *pair in zip(leaves, yes, no, strict=True)]

    forks = map(partial(best_tree, store.features, matrix, gain, first.weight), depths)
    return [[Rule(Tree(root)) for root in nodes(fork, np.arange(len(first)))] for fork in forks]


def _decision(leaves: list[Node]) -> int:
    gain = np.array([[leaf.gain] for leaf in leaves])
    return int(action_taken(Choice(gain, gain).decisions)[0])


def _expected_gains(scorers: Sequence[Scorer], actions: ActionExamples) -> Array:
    def of_batch(scorer: Scorer, batch: ModelInput, _: slice) -> Array:
        return scorer.scores(batch).expected_gain

    pairs = zip(scorers, actions, strict=True)
    return by_action([examples.map_batches(partial(of_batch, scorer)) for scorer, examples in pairs])


def _blend(actions: ActionExamples, expected_gain: Array) -> Array:
    realised = by_action([examples.gain for examples in actions])
    return np.asarray(_SHARE_OF_MODEL * expected_gain + (1 - _SHARE_OF_MODEL) * realised)


def _out_of_fold(by_fold: list[list[Rule]], folds: Folds, actions: ActionExamples) -> Choice:
    pairs = zip(zip(*by_fold, strict=True), actions, strict=True)
    gain = by_action([folds.out_of_fold_scores(scorers, examples) for scorers, examples in pairs])
    return Choice(gain, gain)


def _earnings(choices: list[Choice], gain: Array, actions: ActionExamples) -> Array:
    """Work out what each choice earns on each row, beyond the best constant policy. The shape is (choices, rows)."""
    money = gain * actions[0].weight
    best_constant = max([np.zeros(money.shape[1]), *money], key=np.sum)
    return np.array([(choice.decisions * money).sum(axis=0) - best_constant for choice in choices])


def _least_that_earns_as_much(earned: Array) -> int:
    """Return the index of the first depth that is not clearly behind the best."""
    best = earned[earned.sum(axis=1).argmax()]
    behind = best - earned
    allowed = np.maximum(np.linalg.norm(behind, axis=1), _NEGLIGIBLE_SHARE * best.sum())
    return int(np.argmax(behind.sum(axis=1) <= allowed))
