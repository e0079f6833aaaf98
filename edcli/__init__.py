"""Cost-sensitive decisions on CSV data. The public interface is `load`, `EdcliError` and `__version__`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from edcli.errors import EdcliError
from edcli.version import __version__

if TYPE_CHECKING:
    from edcli.api import Model

__all__ = ["EdcliError", "__version__", "load"]


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model file. Its `predict(frame)` scores a Polars frame."""
    from edcli.api import load_model

    return load_model(os.fspath(path))
