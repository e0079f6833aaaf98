"""From a table to training examples, in one pass."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from edcli.data.cells import Cells, distinct
from edcli.data.columns import Column, Ignored, Wishes, choose
from edcli.data.costs import Costs, Stated, bind
from edcli.data.examples import Examples, joined, picked
from edcli.data.kinds import SAMPLE_ROWS, guess
from edcli.data.outcomes import OutcomeReader, PriceReader
from edcli.data.rejects import Rejects
from edcli.data.rows import Rows, RowsBuilder
from edcli.data.spelling import level
from edcli.data.table import Table
from edcli.errors import DataError
from edcli.log import Log, counted, quoted
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class Training:
    costs: Costs
    examples: Examples
    event: str
    idle_cost: Array
    group: Array | None
    time: Array | None
    ignored: list[Ignored]


def read_training(table: Table, stated: Stated, wishes: Wishes, rejects: Rejects | None, log: Log) -> Training:
    wishes = wishes.found_in(table)
    costs = bind(stated, table, list(wishes.ignore), log)
    columns, ignored = choose(table, costs, wishes, log)
    outcomes, prices, order = OutcomeReader(costs, table), PriceReader(costs, table), _Order(table, wishes)
    numbers = outcomes.numbers | {column.name for column in columns if column.kind == "number"}
    texts = outcomes.texts | order.texts | {column.name for column in columns if column.kind != "number"}
    builder = RowsBuilder(len(columns))
    kept: dict[str, list[Array]] = defaultdict(list)
    lowest, highest, gaps = np.full(len(columns), np.inf), np.full(len(columns), -np.inf), np.zeros(len(columns), bool)
    for cells in table.read(numbers, texts, rejects):
        read = outcomes.read(cells)
        known = prices.read(cells, read.present, ". If it is only known afterwards, name it in --ignore")
        vectors = {"gain": read.gain, "weight": read.weight, "event": read.event, "idle": read.idle_cost}
        vectors |= {f"price {place}": price for place, price in enumerate(known)} | order.read(cells)
        matrix = np.empty((len(columns), cells.rows), np.float32)
        for row, column in zip(matrix, columns, strict=True):
            row[:] = column.read(cells)
        sound = cells.sound()
        wanted = read.present if sound is None else read.present & sound
        if not wanted.all():
            matrix, vectors = matrix[:, wanted], {name: picked(values, wanted) for name, values in vectors.items()}
        if wanted.any():
            builder.add(matrix)
            lowest, highest = np.fmin(lowest, np.fmin.reduce(matrix, 1)), np.fmax(highest, np.fmax.reduce(matrix, 1))
            gaps |= np.isnan(matrix).any(axis=1)
            for name, values in vectors.items():
                kept[name].append(values)
    if not kept:
        raise DataError(f"{table.name}: there are no rows to learn from.")
    outcomes.report(log)
    costs = replace(costs, positive=outcomes.positive, negative=outcomes.negative)
    log.note(costs.in_words())
    whole = {name: joined(kept.pop(name)) for name in list(kept)}
    _check_gains(whole["gain"], whole["weight"], costs, table.name)
    useless = np.where(lowest > highest, "empty", np.where((lowest == highest) & ~gaps, "constant", ""))
    rows = _usable(builder, columns, useless.tolist(), ignored, table)
    ignored.sort(key=lambda column: table.names.index(column.name))
    known = tuple(whole[f"price {place}"] for place in range(4))
    event, event_words = _event(costs, whole["event"], whole["gain"], whole["weight"])
    examples = Examples(rows, whole["gain"], whole["weight"], event, known)
    return Training(costs, examples, event_words, whole["idle"], whole.get("group"), whole.get("time"), ignored)


def _event(costs: Costs, event: Array, gain: Array, weight: Array) -> tuple[Array, str]:
    """What a two-stage model estimates the chance of. It has to happen on some rows and not on others."""
    if costs.form != "value":
        return event, f"{costs.outcome} is {quoted(costs.positive or 'positive')}"
    if event[weight > 0].any() and not event[weight > 0].all():
        return event, f"{costs.outcome} is above 0"
    return gain > 0, f"{costs.outcome} is above {costs.gamma}"


def _usable(
    builder: RowsBuilder, columns: list[Column], useless: list[str], ignored: list[Ignored], table: Table
) -> Rows:
    """The rows without their empty and constant columns, which join `ignored`."""
    places = [place for place, column in enumerate(columns) if column.asked_for or not useless[place]]
    ignored += [Ignored(column.name, useless[place]) for place, column in enumerate(columns) if place not in places]
    if all(useless):
        reasons = ", ".join(f"{quoted(column.name)} is {column.reason}" for column in ignored[:6])
        hint = "Check --separator." if len(table.names) == 1 else "--features brings a column back."
        raise DataError(f"{table.name}: there is no usable feature: {reasons}. {hint}")
    features = tuple(column.feature(table.reader) for column in columns)
    return builder.finish(features).select(places, tuple(features[place] for place in places))


def _check_gains(gain: Array, weight: Array, costs: Costs, name: str) -> None:
    if not weight.any():
        raise DataError(f"{name}: every weight is 0, so there is nothing to learn from.")
    gaining, losing = ((side & (weight > 0)).any() for side in (gain > 0, gain < 0))
    if not (gaining and losing):
        flags = "--gamma and --value" if costs.form == "value" else "the label, --positive and the costs"
        raise DataError(
            f"{name}: the gains are all on one side: acting {'loses' if gaining else 'gains'} on none of the "
            f"{counted(len(gain), 'row')}, so there is nothing to decide. Check {flags}."
        )


class _Order:
    """The --group and --time columns, which steer validation."""

    def __init__(self, table: Table, wishes: Wishes) -> None:
        self._group, self._time = wishes.group, wishes.time
        self._groups: dict[str, int] = {}
        self.texts = {name for name in (self._group, self._time) if name}
        self._is_number = self._time and guess(table.sample(SAMPLE_ROWS, [self._time])[self._time]).kind == "number"

    def read(self, cells: Cells) -> dict[str, Array]:
        vectors = {}
        if group := self._group:
            texts, position = distinct(cells.columns[group])
            codes = np.array([self._groups.setdefault(level(text), len(self._groups)) for text in texts], int)
            vectors["group"] = codes[position]
        if time := self._time:
            vectors["time"] = cells.numbers(time) if self._is_number else cells.dates(time)
            cells.fault(np.isnan(vectors["time"]), lambda _: f"the --time column {quoted(time)} has no value")
        return vectors
