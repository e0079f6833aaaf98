"""`edcli explain`: a model's costs, its method, and what each column does."""

from functools import partial

from edcli.evaluation.explanation import explain_model
from edcli.log import Caller, View
from edcli.models.file import open_model
from edcli.options import ExplainOptions
from edcli.report.explain import explanation_json, explanation_sections


def explain(options: ExplainOptions, caller: Caller) -> None:
    model = open_model(options.model).model
    if not model.typical_action.training.directions_hold:
        caller.note(
            "This model is from edcli 0.1.0, so a direction is only an overall trend, and may turn within a column's "
            "range. Fit it again for directions that hold."
        )
    explanation = explain_model(model)
    caller.show(View(partial(explanation_json, explanation), partial(explanation_sections, explanation)))
