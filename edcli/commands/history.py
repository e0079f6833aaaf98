"""The options on logs and related tables, for the commands that share them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from edcli.commands.inputs import open_backend, other_data
from edcli.costs.expression import words_of
from edcli.data.delay import span_in_days
from edcli.errors import UsageError
from edcli.features.kinds import new_feature
from edcli.history.plan import MADE_LABELS, merged
from edcli.io.files import Data
from edcli.log import Log
from edcli.models.model import FittedModel
from edcli.options import EvaluateOptions, FitOptions, MissingOutcome, Options, PredictOptions, RelatedOptions
from edcli.spelling import folded
from edcli.text import mention

_KINDS_THAT_NAME_COLUMNS = ("column", "columns", "expression", "named expressions", "named lists")


def related_data(options: RelatedOptions, main: Data) -> list[Data]:
    return [data for source in options.related if (data := other_data(source, main))]


def words_in(options: Options) -> list[str]:
    """List whatever in the options may be the name of a column."""
    values = (
        getattr(options, name) for name, each in options.declared().items() if each.kind in _KINDS_THAT_NAME_COLUMNS
    )
    texts = (text for value in values if value for text in ([value] if isinstance(value, str) else value))
    return [word for text in texts for word in (text, *words_of(text))]


def check_history_options(options: FitOptions) -> None:
    """Refuse the options of a fit that lack another, or that have no use together."""
    wanted_by = "--horizon" if options.horizon else "--related" if options.related else None
    if wanted_by is None:
        if options.key or options.event_time:
            flag = "--key" if options.key else "--event-time"
            raise UsageError(f"{mention(flag)} needs {mention('--horizon')} or {mention('--related')}.")
        return
    if not options.key:
        raise UsageError(f"{mention(wanted_by)} needs {mention('--key')}, the column that says whose each row is.")
    if options.event_time and not options.related:
        raise UsageError(
            f"{mention('--event-time')} is for {mention('--related')}. A log's own is {mention('--time')}."
        )
    if options.horizon is None:
        return
    if not span_in_days(options.horizon, "--horizon"):
        raise UsageError(f"{mention('--horizon')} must be longer than 0.")
    if options.time is None:
        raise UsageError(f"{mention('--horizon')} needs {mention('--time')}, the date of each event.")
    for flag, value in (
        ("--treatment", options.treatment),
        ("--outcomes", options.outcomes),
        ("--observed", options.observed),
    ):
        if value is not None:
            raise UsageError(
                f"{mention(flag)} has no use with {mention('--horizon')}, where the log itself has the outcomes."
            )
    if not options.value and folded(options.label or "") not in MADE_LABELS:
        raise UsageError(
            f"With {mention('--horizon')}, the outcome is {mention('--value')}, which is summed over the events that "
            f"follow, or {mention('--label', 'active')} or {mention('--label', 'lapsed')}."
        )


@contextmanager
def rereadable(tables: Sequence[Data], hashes: bool = False) -> Iterator[list[Data]]:
    """Let some tables be read more than once, even if they are pipes."""
    with ExitStack() as kept:
        yield [kept.enter_context(data.rereadable(hashes)) for data in tables]


@contextmanager
def model_table(
    model: FittedModel,
    data: Data,
    options: PredictOptions | EvaluateOptions,
    log: Log,
    missing_outcome: MissingOutcome | None = None,
    others: Sequence[FittedModel] = (),
) -> Iterator[Data]:
    """Give the table that a model reads: the data itself, or what its history makes of that and the related tables.

    A run that judges says how to treat a `missing_outcome`. The table has the columns of the `others` too.
    """
    histories = [each.history for each in (model, *others) if each.history]
    if not histories:
        if options.related:
            raise UsageError(f"{mention('--related')}: this model was fitted without related tables.")
        if options.as_of is not None and missing_outcome is None:
            raise UsageError(f"{mention('--as-of')} is for a model of a log, or of related tables.")
        yield data
        return
    from edcli.history.scoring import ScoringTables, table_for_model

    history = merged(histories).with_named_columns(words_in(options))
    if isinstance(options, EvaluateOptions) and options.time and not history.horizon:
        has_events = any(source.time for source in history.sources)
        time = history.time or (new_feature(options.time, "date") if has_events else None)
        history = history.replace(time=time and time.replace(name=options.time))
    with rereadable([data, *related_data(options, data)]) as (data, *related):
        with open_backend(options.cluster, data) as backend:
            tables = ScoringTables(
                data=data,
                related=related,
                as_of=options.as_of,
                workers=backend.log_workers(),
                missing_outcome=missing_outcome,
                is_list=bool(model.horizon) and isinstance(options, EvaluateOptions) and options.outcomes is not None,
            )
            made = table_for_model(history, tables, log)
        yield made
