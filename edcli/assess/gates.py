"""What a model must show before it is promoted."""

from dataclasses import dataclass

from edcli.assess.policies import WHY_NO_SAVINGS, RegretTable
from edcli.assess.verdict import rival_words
from edcli.costs.flag_text import number_or_share
from edcli.errors import UsageError
from edcli.words import figure


@dataclass(frozen=True)
class Gates:
    min_savings: float | None = None
    min_lead: float | None = None

    @staticmethod
    def as_typed(min_savings: str | None, min_lead: str | None) -> "Gates":
        if min_lead is not None and "%" in min_lead:
            raise UsageError("--min-lead is a sum of money, such as 0 or 500. For a share, use --min-savings.")
        return Gates(
            None if min_savings is None else number_or_share(min_savings, "--min-savings"),
            None if min_lead is None else number_or_share(min_lead, "--min-lead"),
        )

    def failure(self, table: RegretTable) -> str | None:
        """Why the first gate that fails does."""
        savings = table["model"].savings
        if self.min_savings is not None and savings is None:
            return f"--min-savings: there are no savings to measure, as {WHY_NO_SAVINGS}."
        if self.min_savings is not None and savings is not None and savings < self.min_savings:
            return f"--min-savings {100 * self.min_savings:g}%: the model's savings are only {savings:.2%}."
        closest = table.closest_rival
        if self.min_lead is not None and (low := closest.lead_interval[0]) <= self.min_lead:
            return (
                f"--min-lead {self.min_lead:.15g}: the model's lead over {rival_words(table, closest.name)} "
                f"may be as low as {figure(low)}."
            )
        return None
