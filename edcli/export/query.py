"""Laying values out in the steps of one SELECT, so that each is worked out once for a row."""

from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from edcli.export.engines import ROW, SOURCE, Engine
from edcli.export.sql import Operand, Sql, balanced, column, node, number

_STEP, _RESULT = "edcli_step_{}", "edcli_result"
_TERMS_IN_A_SUM = 50


@dataclass(frozen=True)
class _Value:
    tree: Any
    uses: frozenset[str]
    step: int


class Query:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._values: dict[str, _Value] = {}
        self._inputs: dict[str, str] = {}  # From a column of the table to its value's name.
        self.faults: list[Sql] = []  # The conditions under which `predict` would refuse the row.

    def input(self, name: str) -> Sql:
        if name not in self._inputs:
            self.engine.check_name(name)
            self._inputs[name] = self._add(_Value(column(name, SOURCE).tree, frozenset(), step=1))
        return column(self._inputs[name])

    def named(self, value: Operand) -> Sql:
        """The same value, to be used as often as need be."""
        tree = node(value)
        if isinstance(tree, exp.Column):
            return Sql(tree)
        if tree.is_number and not tree.is_int:  # PostgreSQL would work with it as a decimal.
            return Sql(tree).cast("DOUBLE")
        return column(self._in_a_step(tree))

    def _in_a_step(self, tree: Any) -> str:
        """The first that comes after all that it uses. Gives its name."""
        uses = frozenset(each.name for each in tree.find_all(exp.Column))
        return self._add(_Value(tree, uses, 1 + max((self._values[name].step for name in uses), default=0)))

    def _add(self, value: _Value) -> str:
        name = f"v{len(self._values) + 1}"
        self._values[name] = value
        return name

    def single(self, value: Sql, meets_thresholds: bool = False) -> Sql:
        """Rounded to float32, as `predict` rounds features and their encoding."""
        return self.engine.single(value, self.named, meets_thresholds)

    def total(self, terms: list[Sql]) -> Sql:
        """A long sum is made of short ones, which an engine can compile."""
        while len(terms) > _TERMS_IN_A_SUM:
            starts = range(0, len(terms), _TERMS_IN_A_SUM)
            terms = [self.total(terms[start : start + _TERMS_IN_A_SUM]) for start in starts]
        return self.named(balanced(Sql.__add__, terms) if terms else number(0))

    def select(self, table: list[str], outputs: dict[str, Sql]) -> str:
        """The table's columns, and then the outputs. `table` is its name, after any schema's."""
        engine, source = self.engine, f"{'.'.join(map(self.engine.quoted, table))} AS {SOURCE}"
        results = [self._in_a_step(node(value)) for value in outputs.values()]
        names = list(map(engine.quoted, outputs))
        if engine.whole_row:
            steps = self._steps(results, "*", f"\nFROM {source}")
            added = [f"{result} AS {name}" for result, name in zip(results, names, strict=True)]
            return f"{_select([engine.whole_row.unpacked, *added])}\nFROM (\n{steps}\n) AS {_RESULT}\n"
        # With no way to carry a row along, and no lateral join, the steps run for each row within a function of JSON.
        steps = self._steps(results, f"JSON_ARRAY(JSON_ARRAY({', '.join(results)}))", "")
        added = [f"JSON_EXTRACT({_RESULT}.value, '$[{place}]') AS {name}" for place, name in enumerate(names)]
        return f"{_select([f'{SOURCE}.*', *added])}\nFROM {source}, JSON_EACH((\n{steps}\n)) AS {_RESULT}\n"

    def _steps(self, results: list[str], selected: str, first_from: str) -> str:
        """Each passes on only what a later one needs."""
        last, wanted = max(self._values[name].step for name in results), set(results)
        engine, steps = self.engine, []
        for step in range(last, 0, -1):
            values = {name: value for name, value in self._values.items() if name in wanted}
            items = [
                f"{engine.spell(value.tree)} AS {name}" if value.step == step else name
                for name, value in values.items()
            ]
            if engine.whole_row:
                items.insert(0, f"{engine.whole_row.packed} AS {ROW}" if step == 1 else ROW)
            origin = first_from if step == 1 else f"\nFROM {_STEP.format(step - 1)}"
            steps.append(f"{_STEP.format(step)} AS ({_select(items)}{origin}{engine.fence})")
            wanted = {used for name, value in values.items() for used in (value.uses if value.step == step else [name])}
        return "WITH " + ",\n".join(reversed(steps)) + f"\nSELECT {selected} FROM {_STEP.format(last)}"


def _select(items: list[str]) -> str:
    return "SELECT\n  " + ",\n  ".join(items)
