"""Cost-sensitive decisions on tables, where each row's mistake has its own price.

    model = edcli.fit(donors, value="amount", gamma=0.32)
    model.evaluate(held_out)
    model.decide(next_month, budget=500)

The names in `__all__` are the whole public interface.
"""

import importlib
from typing import TYPE_CHECKING

from edcli.errors import EdcliError, EdcliWarning
from edcli.version import __version__

__all__ = [
    "CostSensitiveClassifier",
    "EdcliError",
    "EdcliWarning",
    "Model",
    "Result",
    "__version__",
    "fit",
    "load",
    "savings_scorer",
]

if TYPE_CHECKING:
    from edcli.api.classifier import CostSensitiveClassifier
    from edcli.api.model import Model, fit, load
    from edcli.api.result import Result
    from edcli.api.scorer import savings_scorer
else:
    # Each is loaded on first use, so that `import edcli` is instant and the commands do not pay for them.
    _MODULES = {
        "CostSensitiveClassifier": "classifier",
        "fit": "model",
        "Model": "model",
        "load": "model",
        "Result": "result",
        "savings_scorer": "scorer",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'edcli' has no attribute {name!r}")
        return getattr(importlib.import_module(f"edcli.api.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
