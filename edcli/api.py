"""The Python interface: a thin layer on the same workflows as the commands."""

import polars as pl

from edcli.errors import UsageError
from edcli.model.file import read_model
from edcli.model.model import FittedModel
from edcli.workflows.predict import predict_frame


class Model:
    """A fitted model, as `edcli.load` gives it."""

    def __init__(self, fitted: FittedModel) -> None:
        self._fitted = fitted

    def predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`decision`, `decision_score` and `expected_gain` for each row. Columns are matched by name."""
        if not isinstance(frame, pl.DataFrame):
            raise UsageError(f"predict takes a Polars DataFrame, not {type(frame).__name__}.")
        return predict_frame(self._fitted, frame)


def load_model(path: str) -> Model:
    return Model(read_model(path))
