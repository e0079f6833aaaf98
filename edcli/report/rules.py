"""A rule as people read it, and as JSON: where each action is taken, and each branch with its rows and its gain."""

from typing import Any

import numpy as np

from edcli.features.bands import number_text
from edcli.models.model import FittedModel
from edcli.models.rules import Branch
from edcli.models.scores import Choice, action_taken
from edcli.report.document import Grid, Heading, Paragraph, Section


def rule_sections(model: FittedModel) -> list[Section]:
    """Show the rule, if the model is one."""
    if not model.trees:
        return []
    names, branches = model.action_set.names, _branches_json(model)
    gains = [f"gain: {name}" for name in names.actions] if len(names.actions) > 1 else ["gain a row"]
    headings = [Heading("when", "words"), Heading("then", "name"), Heading("rows"), *map(Heading, gains)]
    rows = [
        [branch["when"], branch["action"], f"{branch['rows']:,}", *map(number_text, branch["gains"].values())]
        for branch in branches
    ]
    rows[-1][0] = "otherwise" if len(rows) > 1 else "always"
    legend = "The first line that fits a row decides it. A missing value fits only missing() or ''."
    return [Section("Rule", [Grid(headings, rows), Paragraph(legend, "aside")])]


def rules_json(model: FittedModel) -> dict[str, Any]:
    """Give the condition for each action, which stands alone, and the branches, which are read in order."""
    if not model.trees:
        return {}
    taken = _actions_taken(model)
    rules = [
        {"action": name, "when": model.trees[0].condition(model.features, [each == index for each in taken])}
        for index, name in enumerate(model.action_set.names.actions)
    ]
    return {"depth": model.trees[0].depth, "rules": rules, "branches": _branches_json(model)}


def _actions_taken(model: FittedModel) -> list[int]:
    """List each branch's action, or NO_ACTION."""
    gain = np.array([[branch.leaf.gain for branch in tree.branches] for tree in model.trees])
    return list(action_taken(Choice(gain, gain).decisions).tolist())


def _branches_json(model: FittedModel) -> list[dict[str, Any]]:
    names = model.action_set.names

    def branch_json(taken: int, *by_action: Branch) -> dict[str, Any]:
        return {
            "when": " and ".join(question.text(model.features) for question in by_action[0].questions) or "1",
            "action": [*names.actions, names.otherwise][taken],
            "rows": by_action[0].leaf.rows,
            "gains": {name: branch.leaf.gain for name, branch in zip(names.actions, by_action, strict=True)},
        }

    return list(map(branch_json, _actions_taken(model), *(tree.branches for tree in model.trees)))
