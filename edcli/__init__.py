"""Cost-sensitive decisions on CSV data. The public interface is `load`, `EdcliError` and `__version__`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from edcli.errors import EdcliError

if TYPE_CHECKING:
    from edcli.model.model import Model

__all__ = ["EdcliError", "__version__", "load"]
__version__ = "0.1.0"


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model file. Its `predict(frame)` scores a Polars frame."""
    from edcli.model.file import read_model

    return read_model(os.fspath(path))
