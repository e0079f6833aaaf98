"""A fitted model's costs, with some of them stated anew."""

from collections.abc import Mapping
from dataclasses import replace

from edcli.costs.flag_text import refuse_relative_change
from edcli.costs.forms import Costs
from edcli.costs.matrix import MATRIX_FLAGS
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.ingest.formula import spelled_out
from edcli.tables.table import ColumnNames
from edcli.words import quoted


def restated(costs: Costs, new_costs: Mapping[str, str], names: ColumnNames) -> Costs:
    """`new_costs` has a text for some flags, such as --gamma."""
    texts = costs.restatable()
    for flag, text in new_costs.items():
        _check_can_change(costs, flag)
        refuse_relative_change(text, flag)
        texts[flag] = spelled_out(text, flag, names)
        if set(parse(texts[flag]).columns) & set(map(names.get, costs.known_afterwards)):
            raise UsageError(f"{flag} {quoted(text)}: it uses a column that is only known afterwards.")
    if costs.matrix is not None:
        return replace(costs, matrix=MATRIX_FLAGS.map(texts.__getitem__))
    changed = replace(costs, gamma=texts.get("--gamma"))
    changed.check_constants()
    return changed


def _check_can_change(costs: Costs, flag: str) -> None:
    texts = costs.restatable()
    if flag not in texts:
        way = f"Change them with {', '.join(texts)}, or fit" if texts else "Fit"
        raise UsageError(f"{flag}: this model's costs have no {flag[2:]}. {way} it again with the new costs.")
    if not costs.is_known(texts[flag]):
        raise UsageError(f"{flag}: this model learned that cost, which was not known when deciding. Fit it again.")
