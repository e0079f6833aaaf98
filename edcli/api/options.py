"""The keywords of each call. Each is the flag of that name, and None is the same as leaving it out."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from edcli.choices import DateOrder, KernelName, LearnerName, LossName, MethodName, MissingOutcome, Transform

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

FilePath: TypeAlias = str | os.PathLike[str]
Frame: TypeAlias = "pl.DataFrame | pd.DataFrame"
Rows: TypeAlias = "FilePath | Sequence[FilePath] | pl.DataFrame | pd.DataFrame"
Columns: TypeAlias = str | Sequence[str]
# A number, a column's name, or arithmetic over columns.
Expr: TypeAlias = str | float
# By name in a dict, where the key None is for the one that has no name.
NamedExprs: TypeAlias = Expr | Mapping[Any, Expr] | Sequence[str]


class LogOptions(TypedDict, total=False):
    quiet: bool | None
    strict: bool | None


class CellOptions(LogOptions, total=False):
    """These hold for a frame as for a file."""

    decimal: str | None
    date_order: DateOrder | None
    rejects: FilePath | None
    threads: int | None


class FileOptions(TypedDict, total=False):
    separator: str | None
    encoding: str | None
    skip_rows: int | None
    no_header: bool | None
    sheet: str | None


class OutcomeOptions(TypedDict, total=False):
    outcomes: "Rows | None"
    on: str | None
    missing_outcome: MissingOutcome | None
    propensity: Expr | None


class PriceOptions(TypedDict, total=False):
    gamma: NamedExprs | None
    tp_cost: NamedExprs | None
    fp_cost: NamedExprs | None
    fn_cost: Expr | None
    tn_cost: Expr | None


class PolicyOptions(PriceOptions, total=False):
    top: int | str | None
    budget: float | str | None
    per: str | None


class FitOptions(PriceOptions, OutcomeOptions, FileOptions, CellOptions, total=False):
    value: NamedExprs | None
    label: str | None
    positive: str | float | bool | None
    cost: Expr | None
    otherwise: str | float | bool | None
    control: str | float | bool | None
    treatment: str | None
    weight: Expr | None
    loss: LossName | None
    learner: LearnerName | None
    method: MethodName | None
    lambda_: float | None
    no_intercept: bool | None
    transform: Transform | None
    kernel: KernelName | None
    kernel_width: float | None
    features: Columns | None
    ignore: Columns | None
    categorical: Columns | None
    increasing: Columns | None
    decreasing: Columns | None
    cv: int | None
    group: str | None
    time: str | None
    seed: int | None
    cluster: str | None
    output: FilePath | None
    report: FilePath | None


class DecideOptions(PolicyOptions, CellOptions, total=False):
    keep: Columns | None
    prefix: str | None
    selected: bool | None
    sort: bool | None
    reasons: int | None
    supporting: bool | None
    max_drift: float | None


class AssumptionOptions(TypedDict, total=False):
    mean_stake: float | None
    variance: float | None
    tail: tuple[float, float] | None
    sigma: float | None
    range: tuple[float, float] | None
    subgaussian: tuple[float, float] | None
    noise: tuple[float, float] | None
    noise_mass: tuple[float, float] | None
    margin: float | None


class EvaluateOptions(PolicyOptions, OutcomeOptions, AssumptionOptions, FileOptions, CellOptions, total=False):
    against: Any  # A Model or a path, a list of those, or a dict of them by name.
    baseline: NamedExprs | None
    vary: Mapping[str, Sequence[float]] | Columns | None
    like: "Rows | None"
    by: str | None
    min_lead: float | None
    min_savings: float | str | None
    truth: bool | None
    cluster: str | None
    report: FilePath | None
