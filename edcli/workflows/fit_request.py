"""What `fit` is asked, and the command that asks it again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from edcli.costs.flags import CostFlags
from edcli.ingest.columns import ColumnFlags
from edcli.ingest.late_outcomes import OutcomesSource
from edcli.tables.data_files import Data
from edcli.training.registry import check_learner_flags
from edcli.training.settings import Settings

_FlagValue = str | float | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    data: Data
    costs: CostFlags = field(default_factory=CostFlags)
    outcomes: OutcomesSource | None = None
    settings: Settings = field(default_factory=Settings)
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    validates_chances: bool = False  # Also work out what only a report shows.
    threads: int | None = None
    cluster: str | None = None  # The address of a Dask scheduler.

    def __post_init__(self) -> None:
        check_learner_flags(self.settings)

    @property
    def column_flags(self) -> ColumnFlags:
        return ColumnFlags(
            features=self.features,
            ignore=self.ignore,
            categorical=self.categorical,
            group=self.settings.group,
            time=self.settings.time,
            increasing=self.settings.monotone.increasing,
            decreasing=self.settings.monotone.decreasing,
        )

    def command(self) -> tuple[str, ...]:
        """The flags are in one order, however they were typed."""
        paths = [f"./{path}" if path.startswith("-") and path != "-" else path for path in self.data.arguments]
        flags = _cost_flags(self.costs) | self._data_flags() | _setting_flags(self.settings)
        return "edcli", "fit", *paths, *(word for flag, value in flags.items() for word in _words(flag, value))

    def _data_flags(self) -> dict[str, _FlagValue]:
        dialect = self.data.dialect
        return {
            "--outcomes": self.outcomes.data.arguments if self.outcomes else None,
            "--on": self.outcomes.key if self.outcomes else None,
            "--features": self.features,
            "--ignore": self.ignore,
            "--categorical": self.categorical,
            "--separator": "tab" if dialect.separator == "\t" else dialect.separator,
            "--encoding": dialect.encoding,
            "--decimal": dialect.decimal,
            "--skip-rows": dialect.skip_rows,
            "--no-header": dialect.no_header,
            "--sheet": dialect.sheet,
            "--date-order": dialect.date_order,
            "--rejects": self.data.rejects and "rejects.csv",  # Its name changes no model.
        }


def _cost_flags(costs: CostFlags) -> dict[str, _FlagValue]:
    return {
        "--label": costs.label,
        "--positive": costs.positive,
        "--cost": costs.cost,
        **costs.typed,
        "--otherwise": costs.otherwise,
        "--treatment": costs.treatment,
        "--propensity": costs.propensity,
        "--weight": costs.weight,
        "--missing-outcome": _unless_usual(costs.missing_outcome, CostFlags.missing_outcome),
    }


def _setting_flags(settings: Settings) -> dict[str, _FlagValue]:
    return {
        "--method": settings.method,
        "--learner": settings.learner,
        "--loss": settings.loss,
        "--increasing": settings.monotone.increasing,
        "--decreasing": settings.monotone.decreasing,
        "--lambda": settings.penalty,
        "--no-intercept": not settings.intercept,
        "--transform": _unless_usual(settings.transform, Settings.transform),
        "--kernel": settings.kernel,
        "--kernel-width": settings.kernel_width,
        "--cv": _unless_usual(settings.cv, Settings.cv),
        "--group": settings.group,
        "--time": settings.time,
        "--seed": _unless_usual(settings.seed, Settings.seed),
    }


def _unless_usual(value: _FlagValue, usual: _FlagValue) -> _FlagValue:
    return None if value == usual else value


def _words(flag: str, value: _FlagValue) -> Iterator[str]:
    if value is True:
        yield flag
    elif value is not None and value is not False:
        for each in [value] if isinstance(value, str | float | int) else value:
            yield from (flag, str(each))
