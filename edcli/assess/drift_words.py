"""Drift, as a warning."""

from typing import NamedTuple

from edcli.assess.drift import Drift
from edcli.dataset.features import FIRST_LEVEL
from edcli.words import quoted

_LISTED_COLUMNS = 3


class _Change(NamedTuple):
    what: str
    share_then: float
    share_now: float


def drift_warning(drifts: list[Drift]) -> str | None:
    """The scores are named only if no feature explains their move."""
    alarming = [drift for drift in drifts if drift.is_alarming]
    if not alarming:
        return None
    named = [drift for drift in alarming if not drift.is_of_scores] or alarming
    clauses = [
        f"{quoted(drift.feature.name)} is {_plainest_change(drift)} (PSI {drift.index:.2f})"
        for drift in named[:_LISTED_COLUMNS]
    ]
    if len(named) > _LISTED_COLUMNS:
        clauses.append(f"and {len(named) - _LISTED_COLUMNS} more columns")
    return f"The data has drifted: {'; '.join(clauses)}."


def _plainest_change(drift: Drift) -> str:
    """The level, or for a number the side of an edge, whose share rose most."""
    then, now = drift.then / drift.then.sum(), drift.now / drift.now.sum()
    edges = drift.histogram.edges
    changes = [_Change("missing", then[-1], now[-1])]
    if drift.histogram.is_category:
        levels = [quoted(drift.feature.level_of(int(code))) if code >= FIRST_LEVEL else "rare" for code in edges]
        changes += map(_Change, [*levels, "rare or unseen"], then, now)
    else:
        for place in reversed(range(len(edges))):
            up_to, above = slice(place + 1), slice(place + 1, -1)
            offset = drift.feature.offset
            edge = f"{edges[place] + offset:.{13 if offset else 6}g}"
            changes.append(_Change(f"above {edge}", then[above].sum(), now[above].sum()))
            changes.append(_Change(f"at most {edge}", then[up_to].sum(), now[up_to].sum()))
    largest = max(changes, key=lambda change: round(change.share_now - change.share_then, 2))
    return f"{largest.share_now:.0%} {largest.what}, against {largest.share_then:.0%} in training"
