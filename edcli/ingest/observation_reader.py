"""Reading what each row of an experiment earned under the one action that it got."""

from collections.abc import Mapping

import numpy as np

from edcli.costs.menu import PROPENSITY_MEANING, Menu, Treatment
from edcli.costs.names import NO_ACTION
from edcli.dataset.observations import Observations
from edcli.ingest.arms import ArmFinder, ArmReader
from edcli.ingest.formula import Formula, cell_formulas
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import ColumnNames


class ObservationReader:
    """The costs that are known when deciding are left out, since they are known for every action."""

    def __init__(
        self, menu: Menu, treatment: Treatment, names: ColumnNames, level_rule: LevelRule, is_training: bool
    ) -> None:
        column = names.find(treatment.column, "--treatment")
        self.arms = (ArmFinder if is_training else ArmReader)(menu, treatment, column)
        self._is_value = menu.first.form == "value"
        self._outcomes = {NO_ACTION: treatment.control_value} | dict(enumerate(each.outcome for each in menu.costs))
        self._cells = [cell_formulas(costs.unknown_cells(), costs, names, level_rule) for costs in menu.costs]
        stated = treatment.propensity
        self._propensity = Formula(stated, "--propensity", names, level_rule) if stated else None
        formulas = [*(formula for cells in self._cells for formula in cells), *filter(None, [self._propensity])]
        self.needs = ColumnNeeds.of(texts=[column]).union(*(formula.needs for formula in formulas))

    def rows_by_outcome(self, given: Array) -> dict[str, Array]:
        """For each expression of the outcome, the mask of the rows that it is theirs."""
        priced_as = self.arms.priced_as(given)
        return {
            text: np.isin(priced_as, [action for action, own in self._outcomes.items() if own == text])
            for text in self._outcomes.values()
        }

    def read(self, cells: Cells, given: Array, outcomes: Mapping[str, Array], weight: Array) -> Observations:
        outcome, paid = np.zeros((2, cells.rows))
        for text, rows in self.rows_by_outcome(given).items():
            outcome[rows] = outcomes[text][rows]
        event, priced_as = outcome > 0, self.arms.priced_as(given)
        arms = [(NO_ACTION, self._cells[0].fn, self._cells[0].tn)]
        arms += [(action, own.tp, own.fp) for action, own in enumerate(self._cells)]
        for action, if_positive, if_negative in arms:
            for formula, applies in ((if_positive, event), (if_negative, ~event)):
                is_paid = applies & (priced_as == action)
                paid += formula.finite_values(cells, is_paid) * is_paid
        return Observations(given, outcome, paid, weight, self._read_propensity(cells), self._is_value)

    def _read_propensity(self, cells: Cells) -> Array | None:
        if not self._propensity:
            return None
        chance = self._propensity.finite_values(cells)
        cells.fault(
            (chance < 1e-12) | (chance > 1),
            lambda row: f"--propensity is {chance[row]:g}, but must lie above 0 and up to 1. {PROPENSITY_MEANING}",
            spares_left_out=True,
        )
        return chance
