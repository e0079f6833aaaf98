"""Which methods can keep a promise about the output: a monotone column, or points that stand for odds."""

from dataclasses import replace

import numpy as np

from edcli.choices import MethodName
from edcli.costs.menu import Menu
from edcli.dataset.features import Feature, IgnoredColumn
from edcli.errors import UsageError
from edcli.log import Log
from edcli.training.methods import learns_both_amounts
from edcli.training.registry import MANY_ROWS
from edcli.training.settings import Monotone, Settings
from edcli.training.sides import ActionExamples
from edcli.words import quoted


def check_monotone_columns(monotone: Monotone, features: tuple[Feature, ...], ignored: list[IgnoredColumn]) -> None:
    left_out = {column.name: column.reason for column in ignored}
    categories = {feature.name for feature in features if feature.kind == "category"}
    for name, flag in monotone.flags.items():
        if name in left_out:
            raise UsageError(f"{flag} {quoted(name)}: it is {left_out[name]}, so it is no feature.")
        if name in categories:
            raise UsageError(
                f"{flag} {quoted(name)}: it is read as categories, which have no order. "
                "It has to hold numbers, and not be marked as categorical."
            )


def check_scorecard(settings: Settings, menu: Menu) -> None:
    if settings.learner == "scorecard" and menu.treatment:
        raise UsageError(
            "--learner scorecard: its points stand for one chance, which under --treatment each action changes. "
            "Use --learner linear."
        )


def complying_settings(settings: Settings, menu: Menu, actions: ActionExamples, log: Log) -> Settings:
    """With only one method open, where there is such a promise. An average of two would keep neither's."""
    has_one_event = all(np.array_equal(examples.event, actions[0].event) for examples in actions)
    if settings.learner == "scorecard" and not has_one_event:
        raise UsageError(
            "--learner scorecard: its points stand for one chance, but the actions' values are above 0 on different "
            "rows. Fit a scorecard for each action."
        )
    if not settings.monotone:
        return settings
    objections = _objections(settings.monotone, menu, has_one_event)
    has_two_cases = not learns_both_amounts(actions[0].sample(MANY_ROWS))
    preferred: list[MethodName] = ["two-stage", "regression"] if has_two_cases else ["regression", "two-stage"]
    methods = settings.open_methods if len(settings.open_methods) == 1 else preferred
    method = next((method for method in methods if method not in objections), None)
    if method is None:
        raise UsageError(_refusal(settings, objections[methods[0]], objections))
    if method == "two-stage" and not menu.first.label_fixes_gain:
        log.note("The monotone columns bind the probability. The amounts are learned freely, so the gain may turn.")
    return settings if len(settings.open_methods) == 1 else replace(settings, method=method)


def _objections(monotone: Monotone, menu: Menu, has_one_event: bool) -> dict[str, str]:
    """Why each method that could not be monotone could not."""
    objections = {}
    if menu.treatment:
        objections["two-stage"] = "under --treatment, the two-stage method has no one probability to hold"
    elif not has_one_event:
        objections["two-stage"] = "the actions have different probabilities, and a row shows that of its best"
    if len(menu) > 1:
        objections["surrogate"] = "a surrogate's score jumps where another action becomes the best"
    if priced := [name for name in monotone.flags if name in menu.known_columns()]:
        objections |= dict.fromkeys(
            ["surrogate", "regression"], f"{quoted(priced[0])} is also in a cost, which moves the score by itself"
        )
    return objections


def _refusal(settings: Settings, objection: str, objections: dict[str, str]) -> str:
    able = [method for method in ("two-stage", "regression") if method not in objections]
    instead = " in place of --loss" if settings.loss else ""
    advice = f"Use --method {able[0]}{instead}." if able else "Leave the columns of the costs free."
    return f"{next(iter(settings.monotone.flags.values()))} cannot hold: {objection}. {advice}"
