"""Reading which action each row of an experiment got."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edcli.costs.menu import MOST_ACTIONS, Menu, Treatment
from edcli.costs.names import CONTROL_KEYS, DEFAULT_OTHERWISE, NO_ACTION
from edcli.errors import DataError
from edcli.findings import Finding, Premise, Total
from edcli.numerics.arrays import Array
from edcli.spelling import commonest_spelling, level_key, literal_key, suggest_column, yes_no_respellings
from edcli.tables.cells import Cells
from edcli.words import joined, quoted

_UNKNOWN = -2


class FoundArms(NamedTuple):
    menu: Menu
    numbers: Array  # For each arm as it was read, its action in this menu.
    priced_as: list[int]  # For each of its actions, the place in the first menu.


class ArmReader:
    """For a fitted model, whose actions are the only levels beside the control."""

    def __init__(self, menu: Menu, treatment: Treatment, column: str) -> None:
        self._menu, self._treatment, self._column = menu, treatment, column
        numbers = {level_key(costs.action): number for number, costs in enumerate(menu.costs) if costs.action}
        if treatment.control is not None:
            numbers[literal_key(treatment.control)] = NO_ACTION
        self._known_numbers = Premise(numbers)
        self.findings: list[Finding] = [self._known_numbers]

    @property
    def _numbers(self) -> dict[str, int]:
        return self._known_numbers.value

    def _key(self, text: str) -> str:
        """A word for a missing value is a level only where it names the control."""
        return literal_key(text) if literal_key(text) in self._numbers else level_key(text)

    def read(self, cells: Cells) -> Array:
        """Each row's action, or NO_ACTION."""
        distinct = cells.texts(self._column)
        given = distinct.by_row(map(self._number, distinct.texts), np.int16)
        cells.fault(given == _UNKNOWN, lambda row: self._complaint(cells, row), spares_left_out=True)
        return np.maximum(given, NO_ACTION)

    def priced_as(self, given: Array) -> Array:
        """The place in the menu of each action's costs. In training, the last serves every level that no flag names."""
        return np.asarray(np.minimum(given, len(self._menu) - 1))

    def _number(self, text: str) -> int:
        key = self._key(text)
        # `predict` writes the name of not acting, also where the control was a blank.
        unlisted = NO_ACTION if key and key == level_key(self._menu.names.otherwise) else _UNKNOWN
        return self._numbers.get(yes_no_respellings(self._numbers).get(key, key), unlisted)

    def _complaint(self, cells: Cells, row: int) -> str:
        text, start = str(cells.columns[self._column][int(row)] or ""), f"the --treatment column {quoted(self._column)}"
        if not level_key(text):
            return f"{start} has no value. If a blank means that nothing was done, fit with --control ''"
        hint = suggest_column(text, (*self._menu.names.actions, self._menu.names.otherwise), "levels")
        return f"{start} holds {quoted(text)}, which the model does not know. {hint.removesuffix('.')}"


class ArmFinder(ArmReader):
    """For training. The menu's last action stands for each level that no flag names, and these get the next numbers."""

    def __init__(self, menu: Menu, treatment: Treatment, column: str) -> None:
        super().__init__(menu, treatment, column)
        self._rows = Total(Counter[tuple[str, str]]())  # By key and spelling.
        self.findings.append(self._rows)

    def read(self, cells: Cells) -> Array:
        distinct = cells.texts(self._column)
        for text, rows in zip(distinct.texts, np.bincount(distinct.place_of_row).tolist(), strict=True):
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
                f"{cells.origin.name}: the --treatment column {quoted(self._column)} has more than {MOST_ACTIONS} "
                "levels beside the control. Each is an action, so group them, or choose another column."
            )
        return number

    def settle(self, given: Array, table_name: str) -> FoundArms:
        """From the actions that the kept rows were read with."""
        present = set(np.unique(given).tolist())
        by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (key, text), rows in self._rows.value.items():
            by_key[key][text] = rows
        levels = {
            key: commonest_spelling(spellings)
            for key, spellings in sorted(by_key.items())
            if self._numbers.get(key) in present
        }
        self._check(levels, f"{table_name}: the --treatment column {quoted(self._column)}")
        place_of = {key: int(self.priced_as(np.array(self._numbers[key]))) for key in levels}
        # The control comes first, then the actions that flags name, and then the others by alphabet.
        control_key, *action_keys = sorted(levels, key=place_of.__getitem__)
        control = levels[control_key] if control_key else ""
        costs = [replace(self._menu.costs[place_of[key]], action=levels[key]) for key in action_keys]
        menu = Menu(tuple(costs), control or DEFAULT_OTHERWISE, replace(self._treatment, control=control))
        if menu.names.place_of(menu.names.otherwise) is not None:
            raise DataError(f"{table_name}: {quoted(self._column)} has both blanks and 'none'. Give them one spelling.")
        renumbered = np.full(MOST_ACTIONS + 1, NO_ACTION, given.dtype)
        for action, key in enumerate(action_keys):
            renumbered[self._numbers[key] - NO_ACTION] = action
        return FoundArms(menu, renumbered, [place_of[key] for key in action_keys])

    def _check(self, levels: dict[str, str], start: str) -> None:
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
            raise DataError(f"{start} has no control rows, only {listed}. Name the level of not acting with --control.")
        if len(controls) > 1:
            raise DataError(f"{start} has {joined(controls)}, and each could be the control. Name it with --control.")
        for costs in self._menu.costs[:-1]:
            if level_key(costs.action) not in levels:
                hint = suggest_column(costs.action, texts, "levels")
                raise DataError(f"{start} never holds {quoted(costs.action)}, which a cost names. {hint}")
