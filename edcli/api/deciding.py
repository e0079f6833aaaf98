"""`Model.decide` and `Model.predict`."""

from typing import Any

import polars as pl

from edcli.api import requests
from edcli.api.calls import CallLog
from edcli.api.frames import columns_of, is_frame, like_the_callers
from edcli.api.keywords import Keywords, type_words
from edcli.costs.flag_text import number_or_share
from edcli.errors import UsageError
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.tables.data_files import Data, FrameData
from edcli.tables.output_checks import check_outputs
from edcli.workflows.decision_columns import DECISION_COLUMNS
from edcli.workflows.destinations import FrameDestination
from edcli.workflows.predict import PredictRequest, predict


def decide(model: FittedModel, frame: Any, given: Keywords) -> Any:
    _require_frame(frame, "decide")
    max_drift, log = given.text("max_drift", "a number"), requests.log_of(given)
    request = PredictRequest(
        model=model,
        data=requests.main_data(frame, given),
        deciding=requests.decision_flags(given),
        prefix=given.text("prefix") or "",
        selected=given.switch("selected"),
        sort=given.switch("sort"),
        reasons=given.whole_number("reasons") or 0,
        supporting=given.switch("supporting"),
        max_drift=None if max_drift is None else number_or_share(max_drift, "--max-drift"),
        threads=requests.threads_of(given),
    )
    check_outputs({"--rejects": request.data.rejects}, [])
    destination = FrameDestination(given.columns("keep"))
    log.note(predict(request, destination, log).totals.in_words())
    positions, added = destination.decided()
    return like_the_callers(frame, positions, destination.kept_places, added)


def plain_decisions(model: FittedModel, frame: Any) -> Any:
    _require_frame(frame, "predict")
    positions, added = row_by_row(model, FrameData(columns_of(frame)), CallLog())
    return like_the_callers(frame, positions, [], added.select(DECISION_COLUMNS))


def row_by_row(model: FittedModel, data: Data, log: Log, threads: int | None = None) -> tuple[pl.Series, pl.DataFrame]:
    """The positions and the new columns, with nothing that looks at the rows as a batch: no limit, and no drift."""
    destination = FrameDestination()
    predict(PredictRequest(model=model, data=data, watches_drift=False, threads=threads), destination, log)
    return destination.decided()


def _require_frame(frame: object, method: str) -> None:
    if not is_frame(frame):
        raise UsageError(f"{method} takes a Polars or pandas DataFrame, not {type_words(frame)}.")
