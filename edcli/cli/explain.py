"""edcli explain"""

import typer

from edcli.cli.console import running
from edcli.cli.options import JsonOption, LogOptions, ModelArgument
from edcli.cli.results import show


def explain_command(
    context: typer.Context, model: ModelArgument, *, as_json: JsonOption = False, log_options: LogOptions
) -> None:
    """Show a model's costs, its method, and what each column does."""
    with running(context, log_options) as log:
        from edcli.report.explain import explanation_json, explanation_sections
        from edcli.workflows.explain import ExplainRequest, explain

        show(explain(ExplainRequest(model), log), explanation_json if as_json else explanation_sections, log)
