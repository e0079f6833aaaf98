"""What a validator looks at beside the money: ranking, calibration and stability."""

from typing import Any

from edcli.assess.drift import ALARMING_INDEX, Drift
from edcli.assess.policies import RegretTable
from edcli.assess.ranking import Ranking
from edcli.report.assessment import percent_text
from edcli.report.document import Grid, Heading, Paragraph, Section


def statistic_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def ranking_sections(ranking: Ranking | None, table: RegretTable) -> list[Section]:
    """None for a model with no probability."""
    if ranking is None:
        return []
    statistics = {"AUC": ranking.auc, "Gini": ranking.gini, "KS": ranking.ks, "Brier": ranking.brier}
    legend = (
        "AUC is the chance that a row with the event ranks above one without, and Gini is 2 x AUC - 1. KS is the "
        "widest gap between those two kinds of row. Brier is the mean squared error, so lower is better."
    )
    if (rows := sum(decile.rows for decile in ranking.deciles)) < table.rows:
        legend += f" They are for the {rows:,} rows that have a probability and a weight."
    highest = max(decile.actual for decile in ranking.deciles) or 1
    deciles = Grid(
        list(map(Heading, ["top", "rows", "predicted rate", "actual rate"])),
        [
            [f"{each.share:.0%}", f"{each.rows:,}", percent_text(each.predicted), percent_text(each.actual)]
            for each in ranking.deciles
        ],
        bars=[decile.actual / highest for decile in ranking.deciles],
    )
    summary = Grid(list(map(Heading, statistics)), [list(map(statistic_text, statistics.values()))])
    weighted = [Paragraph("Each row is counted once, and rates are weighted.", "aside")] * table.is_weighted
    return [
        Section("How well the probability ranks the rows", [summary, Paragraph(legend, "aside")]),
        Section("Predicted and actual rates, by decile of probability", [deciles, *weighted]),
    ]


def ranking_json(ranking: Ranking | None) -> dict[str, Any]:
    if ranking is None:
        return {"ranking": None, "calibration": None}
    return {
        "ranking": {"auc": ranking.auc, "gini": ranking.gini, "ks": ranking.ks, "brier": ranking.brier},
        "calibration": [
            {"share": each.share, "rows": each.rows, "predicted": each.predicted, "actual": each.actual}
            for each in ranking.deciles
        ],
    }


def stability_section(drifts: list[Drift]) -> Section:
    rows = [
        [f"({drift.feature.name})" if drift.is_of_scores else drift.feature.name, f"{drift.index:.3f}", _status(drift)]
        for drift in drifts
    ]
    legend = (
        "The population stability index compares these rows with those of training. The alarm is at "
        f"{ALARMING_INDEX:g}, unless so few rows could move that far by chance. Of a date, only its gaps count."
    )
    grid = Grid([Heading("column", "name"), Heading("PSI"), Heading("alarm", "name")], rows)
    return Section("Stability", [grid, Paragraph(legend, "aside")])


def _status(drift: Drift) -> str:
    if drift.is_far:
        return "YES: far outside its range"
    if drift.is_alarming:
        return "YES"
    return "no: too few rows" if drift.index >= ALARMING_INDEX else "no"


def stability_json(drifts: list[Drift]) -> dict[str, Any]:
    def index_json(drift: Drift) -> dict[str, Any]:
        return {"psi": drift.index, "alarm": drift.is_alarming}

    return {
        "stability": [{"feature": each.feature.name, **index_json(each)} for each in drifts if not each.is_of_scores],
        "score_stability": next(index_json(drift) for drift in drifts if drift.is_of_scores),
    }
