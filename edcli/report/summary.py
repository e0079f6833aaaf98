"""The first page of a report, for a manager: what to do, what it earns, how sure that is, and what to watch."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edcli.evaluation.assessment import Assessment
from edcli.evaluation.profit import LOGGED, RANDOM, STANDARD_POLICIES, RegretTable
from edcli.features.drift import Drift
from edcli.report.document import Paragraph, Section
from edcli.report.policies import DESIGN_WORDS, count_text, money_scale, summary_grid, terms_of
from edcli.text import figure, interval_text, joined, mention, quoted


class Summary(NamedTuple):
    advice: Section
    earnings: Section
    certainty: Section
    to_watch: Section


def summary_of(
    assessment: Assessment, remarks: Sequence[str], has_warnings: bool, drifts: Sequence[Drift] = ()
) -> Summary:
    """Sum up an assessment. The `remarks` say what its figures cover."""
    terms = map(Paragraph, terms_of(assessment))
    legend = Paragraph(" ".join(_legend(assessment.table)), "aside")
    return Summary(
        Section("What to do", [Paragraph(" ".join(_advice(assessment, has_warnings)))]),
        Section("What it earns", [*terms, summary_grid(assessment), legend]),
        Section("How sure that is", [Paragraph(" ".join([*remarks, *_certainty(assessment)]))]),
        Section("What to watch", [Paragraph(" ".join(_to_watch(drifts)))]),
    )


def _advice(assessment: Assessment, has_warnings: bool) -> Iterator[str]:
    table = assessment.table
    model, actions = table["model"], table.policy_set.names.actions
    if not assessment.verdict.is_good:
        yield "These rows give no clear case for using the model."
    else:
        yield "The figures favour the model, but settle the warnings below first." if has_warnings else "Use the model."
    acted = f"{count_text(model.weighted_acted, table.weight)} of {count_text(table.weight, table.weight)} rows"
    does = f"chooses {quoted(actions[0])} for" if table.policy_set.names.are_given and len(actions) == 1 else "acts on"
    spend = f", and spends {figure(model.spend, money_scale(table))}" if model.spend and model.spend > 0 else ""
    yield f"Here it {does} {acted} ({model.weighted_acted / table.weight:.0%}){spend}."


def _legend(table: RegretTable) -> Iterator[str]:
    yield f"Profit is over {quoted(table.label('none'))}, after any spend."
    yield "Regret is how far a policy falls short of the best real one, per row."
    if table.policy_set.knows_all_outcomes:
        yield "Hindsight knows every outcome, so nothing can match it."
    if table.over_limits:
        yield "* goes over the limits."
    if table.policies.keys() <= {*STANDARD_POLICIES, RANDOM, LOGGED}:
        yield f"To compare with today's way, give it as {mention('--baseline')}."


def _certainty(assessment: Assessment) -> Iterator[str]:
    table = assessment.table
    model, scale = table["model"], money_scale(table)
    if not math.isnan(model.profit):
        yield f"The model's profit has a 95% interval of {interval_text(model.profit_interval, scale)}."
    if unclear := [quoted(table.label(each.name)) for each in table.baselines if not each.lead_interval[0] > 0]:
        yield f"It is not clearly ahead of {joined(unclear)}."
    else:
        yield "Its lead over each real alternative is more than luck would explain."
    if assessment.design:
        yield DESIGN_WORDS[assessment.design]
    elif not table.policy_set.is_incremental:
        yield "An action is credited with the whole outcome, even one that would have come anyway."


def _to_watch(drifts: Sequence[Drift]) -> Iterator[str]:
    if moved := [quoted(each.feature.name) for each in drifts if each.is_alarming]:
        yield f"These have drifted since training: {joined(moved)}."
    yield "The figures hold for rows like these, at these costs."
    yield f"Leave some rows to chance with {mention('--holdout')}, and evaluate again when the outcomes are in."
