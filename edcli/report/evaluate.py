"""The result of `evaluate`, as sections and as JSON. The page of a fit shows the ranking and the periods too."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from edcli.evaluation.assessment import Assessment
from edcli.evaluation.curves import Ranking
from edcli.evaluation.profit import ConfusionCell, RegretTable
from edcli.evaluation.reweight import Resemblance
from edcli.evaluation.segments import Segment, Validation
from edcli.evaluation.totals import ScenarioFigures, Segments
from edcli.evaluation.truth import Truth
from edcli.features.drift import ALARMING_INDEX, Drift
from edcli.io.sources import FileRecord
from edcli.models.model import FittedModel, Period
from edcli.report.document import Grid, Heading, Paragraph, Section, fields_json
from edcli.report.policies import (
    MORE,
    count_text,
    curve_section,
    decile_section,
    effects_json,
    lead_grid,
    money_grid,
    money_scale,
    percent_text,
    policies_json,
    policy_sections,
    scale_of,
    unweighted_rows_remark,
    verdict_section,
)
from edcli.text import counted, figure, interval_text

# By whether the model acted and whether that was right: the decision, and what became of its stakes.
_CONFUSION_WORDS = {
    (True, True): ("acted, rightly", "earned"),
    (True, False): ("acted, wrongly", "lost"),
    (False, False): ("did not act, wrongly", "missed"),
    (False, True): ("did not act, rightly", "saved"),
}
# A smaller segment could be the most favoured by chance.
_LEAST_ROWS_TO_COMPARE = 30


@dataclass(frozen=True)
class UsedFiles:
    """The records of the files that an evaluation read."""

    data: list[FileRecord]
    outcomes: list[FileRecord]
    like: list[FileRecord]
    baselines: list[FileRecord]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """All that `evaluate` found."""

    model: FittedModel
    data_name: str
    assessment: Assessment
    scenarios: list[ScenarioFigures]
    resemblance: Resemblance | None
    truth: Truth | None
    segments: Segments | None
    validation: Validation
    drifts: list[Drift]
    period: Period | None
    time_column: str | None
    files: UsedFiles | None  # Only for an HTML report.
    gate_failure: str | None


def evaluation_sections(evaluation: Evaluation, in_detail: bool) -> list[Section]:
    """Show an evaluation in the terminal's order. The page puts the same sections in another."""
    assessment = evaluation.assessment
    main = [verdict_section(assessment.verdict), *evaluation_tables(evaluation, in_detail), curve_section(assessment)]
    if not in_detail:
        return [*main, *_truth_sections(evaluation), MORE]
    return [
        *main,
        decile_section(assessment),
        *ranking_sections(evaluation.validation.ranking, assessment.table),
        *evaluation_details(evaluation),
        *segment_details(evaluation.segments),
    ]


def evaluation_tables(evaluation: Evaluation, in_detail: bool) -> list[Section]:
    """Show the main tables: the policies, and any scenarios, segments and periods."""
    table = evaluation.assessment.table
    weighted = f", weighted to {count_text(table.weight, table.weight)}" if table.is_weighted else ""
    title = f"Policies on {evaluation.data_name}: {counted(table.rows, 'row')}{weighted}"
    return [
        *policy_sections(title, evaluation.assessment, evaluation_remarks(evaluation), in_detail),
        *([_scenario_section(evaluation.scenarios, table)] if evaluation.scenarios else []),
        *([_segment_summary(evaluation.segments, table)] if evaluation.segments else []),
        *period_sections(evaluation.time_column, evaluation.validation.periods, table, evaluation.model),
    ]


def evaluation_remarks(evaluation: Evaluation) -> list[str]:
    remarks = cutoff_remarks(evaluation.model, len(evaluation.validation.periods))
    if like := evaluation.resemblance:
        remarks.append(f"The rows are weighted to resemble those of {like.name}.")
        remarks.append(f"Effective rows: {like.effective_rows:,.0f}. So many of equal weight would tell as much.")
    return remarks


def evaluation_details(evaluation: Evaluation) -> list[Section]:
    """Show the right and wrong decisions, and the true regrets, where those are known."""
    assessment, confusion = evaluation.assessment, evaluation.assessment.table.confusion
    sections = [] if confusion is None else [_confusion_section(confusion, assessment)]
    return sections + _truth_sections(evaluation)


def _truth_sections(evaluation: Evaluation) -> list[Section]:
    return [_truth_section(evaluation.truth, evaluation.model)] if evaluation.truth else []


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    assessment, periods = evaluation.assessment, evaluation.validation.periods
    document: dict[str, Any] = {
        "rows": assessment.table.rows,
        "policies": policies_json(assessment.table),
        "surrogate_risk": assessment.surrogate_risk,
        "confusion": assessment.table.confusion,
        **effects_json(assessment),
        "deciles": assessment.curve.deciles,
        **_ranking_json(evaluation.validation.ranking),
        **_stability_json(evaluation.drifts),
        **periods_json(periods),
        "verdict": assessment.verdict.text,
    }
    if evaluation.truth:
        document["truth"] = _truth_json(evaluation.truth)
    if evaluation.scenarios:
        document |= {"scenarios": evaluation.scenarios, "over_scenarios": _over_scenarios(evaluation.scenarios)}
    if evaluation.resemblance:
        document["like"] = fields_json(evaluation.resemblance, without=["name"])
    if by := evaluation.segments:
        document["segments"] = _segments_json(by.finest)
        if by.levels and by.bands:
            document["bands"] = _segments_json(by.bands)
    return document


def _confusion_section(confusion: list[ConfusionCell], assessment: Assessment) -> Section:
    scale = max(cell.stakes for cell in confusion)
    rows = []
    for cell in confusion:
        decision, result = _CONFUSION_WORDS[cell.acted, cell.right]
        rows.append([decision, f"{cell.rows:,}", figure(cell.stakes, scale), result])
    headings = [Heading("decision", "name"), Heading("rows"), Heading("stakes"), Heading("", "name")]
    legend = "A row's stake is the size of its gain, which the wrong decision loses."
    if len(assessment.action_set) > 1:
        legend = "An action is right if it gains, and no other gains more. A wrong one loses what it falls short by."
    content: list[Grid | Paragraph] = [
        Grid(headings, rows),
        Paragraph(legend + unweighted_rows_remark(assessment.table), "aside"),
    ]
    if assessment.surrogate_risk is not None:
        content.append(
            Paragraph(f"Surrogate risk, the loss that it was trained on: {assessment.surrogate_risk:,.6g} per row.")
        )
    return Section("The model's decisions, in money", content)


def _truth_section(truth: Truth, model: FittedModel) -> Section:
    rows = [["true regret", f"{truth.regret:.4g}", "Lemma 1"]]
    if truth.surrogate_regret is not None:
        rows.append(["true surrogate regret", f"{truth.surrogate_regret:.4g}", "Lemma 3"])
    for name, bound in truth.bounds.items():
        holds = truth.regret <= bound.regret * (1 + 1e-9) + 1e-15
        source = f"{bound.source}; " if bound.source.startswith("Theorem") else ""
        rows.append([f"{name} bound", f"{bound.regret:.4g}", source + ("holds" if holds else "violated")])
    rows.append(["L1 error of expected_gain", f"{truth.gain_error_l1:.4g}", ""])
    rows.append(["L2 error of expected_gain", f"{truth.gain_error_l2:.4g}", ""])
    headings = [Heading("figure", "name"), Heading("per row"), Heading("", "name")]
    content: list[Grid | Paragraph] = [Grid(headings, rows, marked_row=0)]
    if model.treatment:
        content.append(Paragraph(f"The model's true profit on these rows is {figure(truth.profit)}."))
    legend = "The true regret is against the best rule that the features allow."
    if truth.bounds:
        legend += " The surrogate regret is the same for the loss, and each bound follows from it."
    elif model.treatment or len(model.actions) > 1:
        legend += " The errors are summed over the actions. `edcli bound --model` says which bounds hold."
    elif model.loss:
        legend += " The paper's bounds need true_gain and true_stake, the model's own costs, and no limits."
    else:
        legend += " This model has no surrogate loss. Without limits, its regret is at most the L1 error."
    if any(bound.assumption for bound in truth.bounds.values()):
        legend += " Your assumptions are taken on trust, and a bound may hold by luck where one is false."
    content.append(Paragraph(legend, "aside"))
    for name, bound in truth.bounds.items():
        if bound.assumption:
            content.append(Paragraph(f"The {name} bound assumes that {bound.assumption}.", "aside"))
    return Section("Against the truth", content)


def _truth_json(truth: Truth) -> dict[str, Any]:
    bounds = [
        {"name": name, "regret_bound": bound.regret, "assumption": bound.assumption}
        for name, bound in truth.bounds.items()
    ]
    return fields_json(truth) | {"bounds": bounds, "bound": truth.bounds["exact"].regret if bounds else None}


def _scenario_section(scenarios: list[ScenarioFigures], table: RegretTable) -> Section:
    scale, rows = money_scale(table), []
    for scenario in scenarios:
        values, acted = ", ".join(f"{value:.15g}" for value in scenario.values.values()), scenario.weighted_acted
        acted_text = count_text(acted, table.weight) if table.is_weighted else f"{acted:,.0f}"
        rows.append([values, acted_text, figure(scenario.profit, scale), figure(scenario.kept_profit, scale)])
    for name, profits in _over_scenarios(scenarios).items():
        rows.append([name, "", *(figure(profit, scale) for profit in profits.values())])
    headings = [
        Heading(", ".join(scenarios[0].values), "name"),
        Heading("acted, weighted" if table.is_weighted else "acted"),
        Heading("profit, deciding again"),
        Heading("with today's decisions"),
    ]
    legend = [Paragraph("Today's decisions are kept even where they would go over a budget.", "aside")]
    return Section("What if", [Grid(headings, rows), *(legend if table.is_limited else [])])


def _over_scenarios(scenarios: list[ScenarioFigures]) -> dict[str, dict[str, float]]:
    profits, kept_profits = [each.profit for each in scenarios], [each.kept_profit for each in scenarios]
    return {
        "mean": {"profit": fmean(profits), "kept_profit": fmean(kept_profits)},
        "worst": {"profit": float(np.min(profits)), "kept_profit": float(np.min(kept_profits))},
    }


# Ranking, calibration and stability.


def ranking_sections(ranking: Ranking | None, table: RegretTable) -> list[Section]:
    """Show how well the probability ranks and is calibrated, if the model has one."""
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
    summary = Grid(list(map(Heading, statistics)), [list(map(_statistic_text, statistics.values()))])
    weighted = [Paragraph("Each row is counted once, and rates are weighted.", "aside")] * table.is_weighted
    return [
        Section("How well the probability ranks the rows", [summary, Paragraph(legend, "aside")]),
        Section("Predicted and actual rates, by decile of probability", [deciles, *weighted]),
    ]


def _statistic_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _ranking_json(ranking: Ranking | None) -> dict[str, Any]:
    return {
        "ranking": ranking and {"auc": ranking.auc, "gini": ranking.gini, "ks": ranking.ks, "brier": ranking.brier},
        "calibration": ranking and ranking.deciles,
    }


def stability_section(drifts: list[Drift]) -> Section:
    """Show how far each column, and the score, has drifted from training."""
    rows = [
        [
            f"({drift.feature.name})" if drift.is_of_scores else drift.feature.name,
            f"{drift.index:.3f}",
            _alarm_text(drift),
        ]
        for drift in drifts
    ]
    legend = (
        "The population stability index compares these rows with those of training. The alarm is at "
        f"{ALARMING_INDEX:g}, unless so few rows could move that far by chance. Of a date, only blanks count."
    )
    grid = Grid([Heading("column", "name"), Heading("PSI"), Heading("alarm", "name")], rows)
    return Section("Stability", [grid, Paragraph(legend, "aside")])


def _alarm_text(drift: Drift) -> str:
    if drift.is_far:
        return "YES: far outside its range"
    if drift.is_alarming:
        return "YES"
    if drift.index < ALARMING_INDEX:
        return "no"
    return "no: it moves with age" if drift.is_ageing else "no: too few rows"


def _stability_json(drifts: list[Drift]) -> dict[str, Any]:
    def index_json(drift: Drift) -> dict[str, Any]:
        return {"psi": drift.index, "alarm": drift.is_alarming}

    return {
        "stability": [{"feature": each.feature.name, **index_json(each)} for each in drifts if not each.is_of_scores],
        "score_stability": next(index_json(drift) for drift in drifts if drift.is_of_scores),
    }


# The segments of --by, and the periods of --time.


def _segment_summary(by: Segments, whole: RegretTable) -> Section:
    segments, names = by.coarsest, whole.policy_set.names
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
    return Section(f"By {by.by}", [grid, Paragraph(f"{_segment_legend(whole)} {legend}", "aside")])


def segment_details(by: Segments | None) -> list[Section]:
    """Show the policies' grids for each segment."""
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


def period_sections(
    column: str | None, periods: list[Segment], whole: RegretTable, model: FittedModel
) -> list[Section]:
    """Show a line for each period of the --time `column`, if there are any."""
    if not periods:
        return []
    policies = [period.table["model"] for period in periods]
    scale = scale_of(policy.profit for policy in policies)
    more = {Heading("95% interval"): [interval_text(policy.profit_interval, scale) for policy in policies]}
    for name in (name for name in whole.policies if model.horizon and name not in ("model", "none", "hindsight")):
        heading = Heading(whole.label(name), may_start_table=True)
        more[heading] = [figure(period.table[name].profit, scale) for period in periods]
    if any(period.ranking for period in periods):
        predicted = [percent_text(_predicted_rate(period), decimals=1) for period in periods]
        more[Heading("predicted", may_start_table=True)] = predicted
        more[Heading("AUC")] = [_statistic_text(period.ranking.auc if period.ranking else None) for period in periods]
    grid = _summary_grid("cut-off" if model.horizon else "period", periods, whole, more)
    return [
        Section(
            "Profit at each cut-off" if model.horizon else f"By period of {column}",
            [grid, Paragraph(_segment_legend(whole), "aside")],
        )
    ]


def cutoff_remarks(model: FittedModel, cutoffs: int) -> list[str]:
    """Say what the totals of a model of a log cover."""
    if not (model.history and model.horizon):
        return []
    key, when = model.history.keys[0], "once" if cutoffs == 1 else f"at each of {cutoffs} cut-offs"
    return [f"The totals are for deciding on every {key} {when}, with the outcomes of the next {model.horizon}."]


def periods_json(periods: list[Segment]) -> dict[str, Any]:
    return {"periods": list(map(_segment_json, periods))} if periods else {}


def _summary_grid(heading: str, segments: list[Segment], whole: RegretTable, more: dict[Heading, list[str]]) -> Grid:
    """Tabulate a line for each segment or period, with `more` columns after the usual ones."""
    scale = scale_of(segment.table["model"].profit for segment in segments)
    columns = {
        Heading("rows"): [f"{segment.table.rows:,}" for segment in segments],
        Heading("acted"): [percent_text(_acted_share(segment), decimals=1) for segment in segments],
    }
    if not whole.policy_set.is_incremental:
        columns[Heading("outcomes")] = [percent_text(_outcome_rate(segment), decimals=1) for segment in segments]
    columns[Heading("profit")] = [figure(segment.table["model"].profit, scale) for segment in segments]
    columns |= more
    rows = zip((segment.name for segment in segments), *columns.values(), strict=True)
    return Grid([Heading(heading, "name"), *columns], list(map(list, rows)))


def _segment_legend(whole: RegretTable) -> str:
    is_incremental = whole.policy_set.is_incremental
    shares = "Acted is a share" if is_incremental else "Acted and outcomes (the outcome rate) are shares"
    weighted = " Each row is counted once. Shares and money are weighted." if whole.is_weighted else ""
    return f"{shares} of all the rows in that line.{weighted}"


def _segments_json(segments: list[Segment]) -> list[dict[str, Any]]:
    return [
        _segment_json(segment) | {"acted_ratio": acted, "not_acted_ratio": not_acted}
        for segment, (acted, not_acted) in zip(segments, _ratios(segments), strict=True)
    ]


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


def _ratios(segments: list[Segment]) -> list[tuple[float | None, float | None]]:
    """Return each segment's share acted on and its share not acted on, each over the highest of any segment."""
    with_weight = [segment for segment in segments if segment.table.weight]
    compared = [segment for segment in with_weight if segment.table.rows >= _LEAST_ROWS_TO_COMPARE] or with_weight
    shares = [_acted_share(segment) or 0.0 for segment in compared]
    most_acted, most_not_acted = max(shares), round(1 - min(shares), 12)

    def ratios(share: float | None) -> tuple[float | None, float | None]:
        if share is None:
            return None, None
        return share / most_acted if most_acted else None, (1 - share) / most_not_acted if most_not_acted else None

    return [ratios(_acted_share(segment)) for segment in segments]


def _acted_share(segment: Segment) -> float | None:
    table = segment.table
    return min(table["model"].weighted_acted / table.weight, 1.0) if table.weight else None


def _outcome_rate(segment: Segment) -> float | None:
    return segment.table["all"].response_rate


def _predicted_rate(segment: Segment) -> float | None:
    return segment.ranking.predicted_rate if segment.ranking else None
