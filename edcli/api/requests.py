"""From a call's keywords to the parts that several requests have."""

from collections.abc import Iterable
from dataclasses import replace

from edcli import choices
from edcli.api.calls import CallLog
from edcli.api.frames import columns_of, is_frame
from edcli.api.keywords import Keywords, each_of, path_text, type_words, wrong_value
from edcli.api.options import FileOptions
from edcli.costs.flags import NEW_COST_FLAGS, CostFlags
from edcli.costs.matrix import CostMatrix
from edcli.errors import UsageError
from edcli.ingest.late_outcomes import OutcomesSource, outcomes_source
from edcli.scoring.limits import Limits
from edcli.tables.data_files import Data, DataFiles, FrameData
from edcli.tables.dialect import Dialect, mark_named
from edcli.workflows.table_scorer import DecisionFlags

COST_KEYWORDS = CostMatrix(tp="tp_cost", fp="fp_cost", fn="fn_cost", tn="tn_cost")
_TOP = "a whole number of rows, a share such as '10%', or a column's name"
_ROWS = "a Polars or pandas DataFrame, a path, or a list of paths"


def log_of(given: Keywords) -> CallLog:
    return CallLog(given.switch("strict"), given.switch("quiet", usual=True))


def threads_of(given: Keywords) -> int | None:
    return given.whole_number("threads", 1, choices.MOST_THREADS)


def main_data(rows: object, given: Keywords) -> Data:
    dialect = Dialect(
        separator=mark_named(given.text("separator")),
        encoding=given.text("encoding"),
        decimal=mark_named(given.text("decimal")),
        skip_rows=given.whole_number("skip_rows", 0, choices.MOST_SKIPPED_ROWS),
        date_order=given.choice("date_order", choices.DateOrder),
        no_header=given.switch("no_header"),
        sheet=given.text("sheet"),
    )
    if is_frame(rows):
        _refuse_layout(given)
    return replace(_data(rows, "data", "the frame"), dialect=dialect, rejects=given.path("rejects"))


def _refuse_layout(given: Keywords) -> None:
    """An encoding may be meant for another file of the call."""
    for keyword in FileOptions.__annotations__:
        if keyword != "encoding" and given.raw(keyword):
            raise UsageError(f"`{keyword}` says how a file is laid out, and the data is a frame. Leave it out.")


def companion(main: Data, given: Keywords, keyword: str, has_same_columns: bool = False) -> Data | None:
    if (rows := given.raw(keyword)) is None:
        return None
    data = _data(rows, keyword, f"the {keyword} frame")
    return replace(data, dialect=main.dialect.of_companion(has_same_columns))


def late_outcomes(main: Data, given: Keywords) -> OutcomesSource | None:
    return outcomes_source(companion(main, given, "outcomes"), given.column("on"))


def _data(rows: object, keyword: str, frame_name: str) -> Data:
    if is_frame(rows):
        return FrameData(columns_of(rows), frame_name)
    if hasattr(rows, "collect_schema"):
        raise UsageError(f"`{keyword}` takes {_ROWS}, not {type_words(rows)}. Call its collect() first.")
    if hasattr(rows, "shape") or rows is None:
        raise wrong_value(keyword, rows, _ROWS)
    if not (paths := each_of(rows)) or any(map(is_frame, paths)):
        raise UsageError(f"`{keyword}` takes {_ROWS}, not {'a list of frames' if paths else 'an empty list'}.")
    return DataFiles(tuple(path_text(path, keyword, _ROWS) for path in paths))


def paths_read(sources: Iterable[Data | None]) -> list[str]:
    return [path for data in sources if isinstance(data, DataFiles) for path in data.paths]


def cost_flags(given: Keywords) -> CostFlags:
    otherwise, control = given.level("otherwise"), given.level("control")
    if otherwise is not None and control is not None:
        raise UsageError("`otherwise` and `control` are two names for one keyword. Use one.")
    return CostFlags(
        value=given.named_expressions("value"),
        label=given.column("label"),
        gamma=given.named_expressions("gamma"),
        cost=given.expression("cost"),
        matrix=COST_KEYWORDS.map(given.named_expressions),
        positive=given.level("positive"),
        weight=given.expression("weight"),
        missing_outcome=given.choice("missing_outcome", choices.MissingOutcome) or CostFlags.missing_outcome,
        otherwise=control if otherwise is None else otherwise,
        treatment=given.column("treatment"),
        propensity=given.expression("propensity"),
    )


def decision_flags(given: Keywords) -> DecisionFlags:
    keywords = zip(NEW_COST_FLAGS, ("gamma", *COST_KEYWORDS), strict=True)
    new_costs = {flag: texts for flag, keyword in keywords if (texts := given.named_expressions(keyword))}
    top = given.text("top", _TOP)
    if isinstance(share := given.raw("top"), float) and 0 < share <= 1:
        raise wrong_value("top", share, _TOP)
    return DecisionFlags(Limits(top, given.text("budget", "a sum, or a column's name"), given.column("per")), new_costs)
