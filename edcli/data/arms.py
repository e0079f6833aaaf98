"""Reading the arms of an experiment: which action each row got, and in training which actions there are."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array
from edcli.batches import Accumulator, ParserState, Total
from edcli.costs.spec import CONTROL_KEYS, DEFAULT_OTHERWISE, MOST_ACTIONS, NO_ACTION, ActionSet, Treatment
from edcli.errors import DataError
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.spelling import commonest_spelling, level_key, literal_key, suggest_column, yes_no_respellings
from edcli.text import joined, mention, quoted

_UNKNOWN_ARM = -2  # Below NO_ACTION.


def cost_indices(given: Array, action_set: ActionSet) -> Array:
    """Return the index of each action's costs. In training, the last costs serve every level that no flag names."""
    return np.asarray(np.minimum(given, len(action_set) - 1))


def rows_of_each_outcome(priced_as: Array, action_set: ActionSet) -> dict[str, Array]:
    """Return, for each expression of the outcome, the mask of the rows to which it applies."""
    assert action_set.treatment
    texts = [action_set.treatment.control_value, *(costs.outcome for costs in action_set.costs)]
    return {text: np.array([other == text for other in texts])[priced_as - NO_ACTION] for text in dict.fromkeys(texts)}


class ArmReader:
    """Reads which action each row of an experiment got. Each level must be the control or a model's action."""

    def __init__(self, action_set: ActionSet, treatment: Treatment, column: str) -> None:
        self._action_set, self._treatment, self._column = action_set, treatment, column
        self.needs = ColumnNeeds.of(texts=[column])
        self._subject = f"the {mention('--treatment')} column {quoted(column)}"
        numbers = {level_key(costs.action): number for number, costs in enumerate(action_set.costs) if costs.action}
        if treatment.control is not None:
            numbers[literal_key(treatment.control)] = NO_ACTION
        self._known_numbers = ParserState(numbers)
        self.accumulators: list[Accumulator] = [self._known_numbers]

    @property
    def _numbers(self) -> dict[str, int]:
        return self._known_numbers.value

    def _key(self, text: str) -> str:
        """Return a cell's key. A word for a missing value is a level only where it names the control."""
        return literal_key(text) if literal_key(text) in self._numbers else level_key(text)

    def read(self, cells: Cells) -> Array:
        """Read each row's action, or NO_ACTION."""
        distinct = cells.texts(self._column)
        given = distinct.by_row(map(self._number, distinct.texts), np.int16)
        cells.fault(given == _UNKNOWN_ARM, lambda row: self._complaint(cells, row), spares_left_out=True)
        return np.maximum(given, NO_ACTION)

    def _number(self, text: str) -> int:
        key = self._key(text)
        # `predict` writes the name of not acting, also where the control was a blank.
        unlisted = NO_ACTION if key and key == level_key(self._action_set.names.otherwise) else _UNKNOWN_ARM
        return self._numbers.get(yes_no_respellings(self._numbers).get(key, key), unlisted)

    def _complaint(self, cells: Cells, row: int) -> str:
        text = str(cells.columns[self._column][int(row)] or "")
        if not level_key(text):
            return (
                f"{self._subject} has no value. If a blank means that nothing was done, fit with "
                f"{mention('--control', quoted(''))}"
            )
        hint = suggest_column(text, (*self._action_set.names.actions, self._action_set.names.otherwise), "levels")
        return f"{self._subject} holds {quoted(text)}, which the model does not know. {hint.removesuffix('.')}"


class ArmMatcher(ArmReader):
    """Reads the actions of an experiment that spells them in its own way. A lone action may go by any name."""

    def read(self, cells: Cells) -> Array:
        for key in filter(None, map(self._key, cells.texts(self._column).texts)):
            if key in self._numbers:
                continue
            is_idle_name = key in CONTROL_KEYS or key == level_key(self._action_set.names.otherwise)
            if is_idle_name and self._treatment.control is None:
                self._numbers[key] = NO_ACTION
            elif len(self._action_set) == 1 and list(self._numbers.values()).count(0) == 1:
                self._numbers[key] = 0
        return super().read(cells)

    def _key(self, text: str) -> str:
        return literal_key(text) if literal_key(text) in CONTROL_KEYS else super()._key(text)

    def _complaint(self, cells: Cells, row: int) -> str:
        start = f"{self._subject} holds {cells.quoted_cell(self._column, row)}, which is neither the control nor"
        what = "the model's one action" if len(self._action_set) == 1 else "an action of the model"
        if self._treatment.control is not None:
            return f"{start} {what}. Check {mention('--control')}, and keep only the rows of the model's actions"
        return f"{start} {what}. Name the level of not acting with {mention('--control')}"


class FoundArms(NamedTuple):
    """The actions that a training experiment turned out to have."""

    action_set: ActionSet
    numbers: Array  # For each arm as it was read, its action in `action_set`.
    priced_as: list[int]  # For each of its actions, the index of its costs in the set that the rows were read with.


class ArmFinder(ArmReader):
    """Reads the actions of a training experiment, and finds out which there are.

    The last action of the set stands for every level that no flag names, and those get the next numbers as they come.
    """

    def __init__(self, action_set: ActionSet, treatment: Treatment, column: str) -> None:
        super().__init__(action_set, treatment, column)
        self._rows = Total(Counter[tuple[str, str]]())  # By key and spelling.
        self.accumulators.append(self._rows)

    def read(self, cells: Cells) -> Array:
        distinct = cells.texts(self._column)
        for text, rows in zip(distinct.texts, np.bincount(distinct.index_of_row).tolist(), strict=True):
            key = self._key(text)
            self._rows.value[key, text.strip()] += rows
            if key and key not in self._numbers:
                self._numbers[key] = self._new_number(key, cells)
        return super().read(cells)

    def _new_number(self, key: str, cells: Cells) -> int:
        if self._treatment.control is None and key in CONTROL_KEYS:
            return NO_ACTION
        number = max([NO_ACTION, *self._numbers.values()]) + 1
        if number == MOST_ACTIONS:
            raise DataError(
                f"{cells.origin.name}: {self._subject} has more than {MOST_ACTIONS} levels beside the control. Each is "
                "an action, so group them, or choose another column."
            )
        return number

    def settle(self, given: Array, table_name: str) -> FoundArms:
        """Check, name and order the arms, given the actions that the kept rows were read with."""
        present = set(np.unique(given).tolist())
        by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (key, text), rows in self._rows.value.items():
            by_key[key][text] = rows
        levels = {
            key: commonest_spelling(spellings)
            for key, spellings in sorted(by_key.items())
            if self._numbers.get(key) in present
        }
        self._check(levels, f"{table_name}: {self._subject}")
        cost_index = {key: int(cost_indices(np.array(self._numbers[key]), self._action_set)) for key in levels}
        # The control comes first, then the actions that flags name, and then the others by alphabet.
        control_key, *action_keys = sorted(levels, key=cost_index.__getitem__)
        control = levels[control_key] if control_key else ""
        costs = [self._action_set.costs[cost_index[key]].replace(action=levels[key]) for key in action_keys]
        action_set = ActionSet(tuple(costs), control or DEFAULT_OTHERWISE, self._treatment.replace(control=control))
        if action_set.names.index_of(action_set.names.otherwise) is not None:
            raise DataError(f"{table_name}: {quoted(self._column)} has both blanks and 'none'. Give them one spelling.")
        renumbered = np.full(MOST_ACTIONS + 1, NO_ACTION, given.dtype)
        for action, key in enumerate(action_keys):
            renumbered[self._numbers[key] - NO_ACTION] = action
        return FoundArms(action_set, renumbered, [cost_index[key] for key in action_keys])

    def _check(self, levels: dict[str, str], start: str) -> None:
        """Refuse levels that lack an action, a single control, or an action that a cost names."""
        texts = list(levels.values())
        if len(texts) == 1:
            raise DataError(
                f"{start} is {quoted(texts[0]) if texts[0] else 'blank'} on every row, so there is nothing to compare. "
                "An experiment needs rows with an action, and control rows without."
            )
        listed = joined(list(map(quoted, texts)))
        controls = [quoted(text) for key, text in levels.items() if self._numbers[key] == NO_ACTION]
        if not controls and (named := self._treatment.control) is not None:
            wanted = quoted(named) if named else "blank"
            raise DataError(f"{start} has no control rows: none is {wanted}. It has only {listed}.")
        if not controls:
            raise DataError(
                f"{start} has no control rows, only {listed}. Name the level of not acting with {mention('--control')}."
            )
        if len(controls) > 1:
            raise DataError(
                f"{start} has {joined(controls)}, and each could be the control. Name it with {mention('--control')}."
            )
        for costs in self._action_set.costs[:-1]:
            if level_key(costs.action) not in levels:
                hint = suggest_column(costs.action, texts, "levels")
                raise DataError(f"{start} never holds {quoted(costs.action)}, which a cost names. {hint}")
