"""The segments of --by, and the periods of --time."""

from typing import Any, NamedTuple

from edcli.assess.policies import RegretTable
from edcli.report.assessment import lead_grid, money_grid, percent_text, policies_json
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.report.validation import statistic_text
from edcli.words import counted, figure, interval_text
from edcli.workflows.breakdown import Segment
from edcli.workflows.tally import Segments

# A smaller segment would be the most favoured by luck.
_LEAST_ROWS_TO_COMPARE = 30


class _Ratios(NamedTuple):
    """A segment's shares, each over the highest of any segment."""

    acted: float | None
    not_acted: float | None


def _acted_share(segment: Segment) -> float | None:
    table = segment.table
    return min(table["model"].weighted_acted / table.weight, 1.0) if table.weight else None


def _ratios(segments: list[Segment]) -> list[_Ratios]:
    weighty = [segment for segment in segments if segment.table.weight]
    compared = [segment for segment in weighty if segment.table.rows >= _LEAST_ROWS_TO_COMPARE] or weighty
    shares = [_acted_share(segment) or 0.0 for segment in compared]
    most_acted, most_not_acted = max(shares), round(1 - min(shares), 12)

    def ratios(share: float | None) -> _Ratios:
        if share is None:
            return _Ratios(None, None)
        return _Ratios(
            share / most_acted if most_acted else None, (1 - share) / most_not_acted if most_not_acted else None
        )

    return [ratios(_acted_share(segment)) for segment in segments]


def _summary_grid(heading: str, segments: list[Segment], whole: RegretTable, more: dict[Heading, list[str]]) -> Grid:
    scale = max(abs(segment.table["model"].profit) for segment in segments)
    columns = {
        Heading("rows"): [f"{segment.table.rows:,}" for segment in segments],
        Heading("acted"): [percent_text(_acted_share(segment), decimals=1) for segment in segments],
    }
    if not whole.lineup.is_caused:
        columns[Heading("outcomes")] = [percent_text(_outcome_rate(segment), decimals=1) for segment in segments]
    columns[Heading("profit")] = [figure(segment.table["model"].profit, scale) for segment in segments]
    columns |= more
    rows = zip((segment.name for segment in segments), *columns.values(), strict=True)
    return Grid([Heading(heading, "name"), *columns], list(map(list, rows)))


def _legend(whole: RegretTable) -> str:
    shares = "Acted is a share" if whole.lineup.is_caused else "Acted and outcomes (the outcome rate) are shares"
    weighted = " Each row is counted once. Shares and money are weighted." if whole.is_weighted else ""
    return f"{shares} of all the rows in that line.{weighted}"


def _outcome_rate(segment: Segment) -> float | None:
    return segment.table["all"].response_rate


def segment_summary(by: Segments, whole: RegretTable) -> Section:
    segments, names = by.coarsest, whole.lineup.names
    acting = names.actions[0] if names.are_given and len(names.actions) == 1 else "acted"
    idle = names.otherwise if names.are_given and names.otherwise != "none" else "not acted"
    of_acting, of_idle = (
        ["-" if ratio is None else f"{ratio:.2f}" for ratio in ratios]
        for ratios in zip(*_ratios(segments), strict=True)
    )
    ratios = {Heading(f"{acting} ratio"): of_acting, Heading(f"{idle} ratio"): of_idle}
    legend = (
        "A ratio is the segment's share over that of the most favoured. Read the first where acting is a favour, as an "
        "offer is, and the second where it is not, as a refusal."
    )
    are_small = [segment.table.rows < _LEAST_ROWS_TO_COMPARE for segment in segments]
    if all(are_small):
        legend += f" No segment has {_LEAST_ROWS_TO_COMPARE} rows, so the ratios are mostly luck."
    elif any(are_small):
        legend += f" A segment of under {_LEAST_ROWS_TO_COMPARE} rows is not taken for the most favoured."
    grid = _summary_grid("segment", segments, whole, ratios)
    return Section(f"By {by.by}", [grid, Paragraph(f"{_legend(whole)} {legend}", "aside")])


def segment_details(by: Segments | None) -> list[Section]:
    if by is None:
        return []
    sections = []
    for segment in by.coarsest:
        table, caveat = segment.table, segment.table.evidence.caveat()
        title = f"{by.by}{':' if by.bands else ' ='} {segment.name}: {counted(table.rows, 'row')}"
        sections.append(
            Section(title, [money_grid(table), lead_grid(table), *([Paragraph(caveat, "aside")] if caveat else [])])
        )
    return sections


def period_sections(column: str | None, periods: list[Segment], whole: RegretTable) -> list[Section]:
    if not periods:
        return []
    policies = [period.table["model"] for period in periods]
    scale = max(abs(policy.profit) for policy in policies)
    more = {Heading("95% interval"): [interval_text(policy.profit_interval, scale) for policy in policies]}
    if any(period.ranking for period in periods):
        predicted = [percent_text(_predicted_rate(period), decimals=1) for period in periods]
        more[Heading("predicted", may_start_table=True)] = predicted
        more[Heading("AUC")] = [statistic_text(period.ranking.auc if period.ranking else None) for period in periods]
    grid = _summary_grid("period", periods, whole, more)
    return [Section(f"By period of {column}", [grid, Paragraph(_legend(whole), "aside")])]


def _predicted_rate(segment: Segment) -> float | None:
    return segment.ranking.predicted_rate if segment.ranking else None


def segments_json(by: Segments) -> dict[str, Any]:
    def listed(segments: list[Segment]) -> list[dict[str, Any]]:
        return [
            _segment_json(segment) | {"acted_ratio": ratios.acted, "not_acted_ratio": ratios.not_acted}
            for segment, ratios in zip(segments, _ratios(segments), strict=True)
        ]

    return {"segments": listed(by.finest), **({"bands": listed(by.bands)} if by.levels and by.bands else {})}


def periods_json(periods: list[Segment]) -> dict[str, Any]:
    return {"periods": list(map(_segment_json, periods))} if periods else {}


def _segment_json(segment: Segment) -> dict[str, Any]:
    table = segment.table
    return {
        "name": segment.name,
        "rows": table.rows,
        "acted_share": _acted_share(segment),
        "outcome_rate": _outcome_rate(segment),
        "predicted_rate": _predicted_rate(segment),
        "auc": segment.ranking.auc if segment.ranking else None,
        "profit": table["model"].profit,
        "policies": policies_json(table),
        "caveat": table.evidence.caveat(),
    }
