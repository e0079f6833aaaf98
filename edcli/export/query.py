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
        uses = _names_in(tree)
        if tree.is_number and not tree.is_int:  # PostgreSQL would work with it as a decimal.
            return Sql(tree).cast("DOUBLE")
        return column(self._add(_Value(tree, uses, 1 + max((self._values[name].step for name in uses), default=0))))

    def _add(self, value: _Value) -> str:
        name = f"v{len(self._values) + 1}"
        self._values[name] = value
        return name

    def single(self, value: Sql) -> Sql:
        """Rounded to float32, as `predict` rounds features and their encoding."""
        return self.engine.single(value, self.named)

    def total(self, terms: list[Sql]) -> Sql:
        """A long sum is made of short ones, which an engine can compile."""
        while len(terms) > _TERMS_IN_A_SUM:
            starts = range(0, len(terms), _TERMS_IN_A_SUM)
            terms = [self.total(terms[start : start + _TERMS_IN_A_SUM]) for start in starts]
        return self.named(balanced(Sql.__add__, terms) if terms else number(0))

    def select(self, table: list[str], outputs: dict[str, Sql]) -> str:
        """The table's columns, and then the outputs. `table` is its name, after any schema's."""
        engine, spell = self.engine, self.engine.spell
        source = f"{'.'.join(map(engine.quoted, table))} AS {SOURCE}"
        results = [self.named(value).tree for value in outputs.values()]
        wanted = frozenset().union(*map(_names_in, results))
        added = [
            f"{spell(_of_result(tree))} AS {engine.quoted(name)}" for name, tree in zip(outputs, results, strict=True)
        ]
        if engine.whole_row:
            steps = self._steps(wanted, source)
            return f"{_select([engine.whole_row.unpacked, *added])}\nFROM (\n{steps}\n) AS {_RESULT}\n"
        # A row cannot be carried along whole, so each different one is decided, and then found again by its inputs.
        keys = self._inputs
        own_keys = ", ".join(["1", *(spell(column(name, SOURCE).tree) for name in keys)])
        decided_keys = ", ".join(["1", *(f"{_RESULT}.{name}" for name in keys.values())])
        return (
            f"{_select([f'{SOURCE}.*', *added])}\nFROM {source} CROSS JOIN (\n"
            f"{self._steps(wanted.union(keys.values()), source)}\n) AS {_RESULT}\nON ({own_keys}) IS ({decided_keys})\n"
        )

    def _steps(self, wanted: frozenset[str], source: str) -> str:
        """Each passes on only what a later one needs."""
        last = max((self._values[name].step for name in wanted), default=1)
        whole_row, steps = self.engine.whole_row, []
        for step in range(last, 0, -1):
            values = {name: value for name, value in self._values.items() if name in wanted}
            items = [
                f"{self.engine.spell(value.tree)} AS {name}" if value.step == step else name
                for name, value in values.items()
            ]
            if whole_row:
                items.insert(0, f"{whole_row.packed} AS {ROW}" if step == 1 else ROW)
            selected = _select(items or ["1"], is_distinct=step == 1 and not whole_row)
            origin = source if step == 1 else _STEP.format(step - 1)
            steps.append(f"{_STEP.format(step)} AS ({selected}\nFROM {origin}{self.engine.fence})")
            wanted = frozenset().union(
                *(value.uses if value.step == step else [name] for name, value in values.items())
            )
        return "WITH " + ",\n".join(reversed(steps)) + f"\nSELECT * FROM {_STEP.format(last)}"


def _names_in(tree: Any) -> frozenset[str]:
    return frozenset(each.name for each in tree.find_all(exp.Column))


def _of_result(tree: Any) -> Any:
    """The table may have a column of the same name."""
    return exp.column(tree.name, table=_RESULT) if isinstance(tree, exp.Column) else tree


def _select(items: list[str], is_distinct: bool = False) -> str:
    return ("SELECT DISTINCT" if is_distinct else "SELECT") + "\n  " + ",\n  ".join(items)
