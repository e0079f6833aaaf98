"""X and y as scikit-learn passes them, and errors as it expects them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d

from edcli.api.calls import CallLog, errors_in_keywords
from edcli.api.columns import from_numpy
from edcli.api.frames import columns_of, is_frame
from edcli.errors import DataError, EdcliError
from edcli.numerics.arrays import Array

_RENAMED = {"weight": "sample_weight", "label": "y"}


class InvalidInput(EdcliError, ValueError):
    """scikit-learn expects a ValueError."""


@contextmanager
def scikit_learn_call() -> Iterator[CallLog]:
    try:
        with errors_in_keywords(_RENAMED):
            yield CallLog(renamed=_RENAMED)
    except EdcliError as error:
        invalid = InvalidInput(*error.args)
        invalid.exit_code = error.exit_code
        raise invalid from None


@contextmanager
def checked_by_scikit_learn() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise DataError(" ".join(str(error).split())) from None


def as_table(rows: Any) -> Any:
    """A frame stays as it is. All else becomes a dense array of two dimensions, which may hold text and gaps."""
    if is_frame(rows):
        return rows
    with checked_by_scikit_learn():
        if issparse(rows):
            rows = rows.toarray()
        elif isinstance(rows, list | tuple | np.ma.MaskedArray):
            # NumPy would turn the numbers among texts into texts, and scikit-learn would drop a mask.
            rows = np.array(rows.tolist() if isinstance(rows, np.ndarray) else rows, object)
        return check_array(rows, dtype=None, ensure_all_finite=False)


def named_columns(table: Any, names: list[str] | None) -> list[pl.Series]:
    """Without names they are x0, x1 and so on, as scikit-learn calls them."""
    columns = columns_of(table) if is_frame(table) else [from_numpy("", values) for values in table.T]
    return list(map(pl.Series.alias, columns, names or [f"x{place}" for place in range(len(columns))]))


def as_labels(y: Any) -> Array:
    """Shape (rows,). scikit-learn alone would make floats of pandas' nullable labels."""
    with checked_by_scikit_learn():
        return np.asarray(column_or_1d(y.infer_objects().to_numpy() if hasattr(y, "infer_objects") else y, warn=True))
