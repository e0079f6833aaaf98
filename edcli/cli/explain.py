"""edcli explain"""

from edcli.cli import options as shared
from edcli.cli.console import running


def explain(
    model: shared.ModelPath, as_json: shared.Json = False, quiet: shared.Quiet = False, strict: shared.Strict = False
) -> None:
    """Show a model's costs, its method, and what each column does."""
    with running(quiet, strict) as log:
        from edcli.model.file import read_model
        from edcli.report.model import explanation, explanation_json

        loaded = read_model(model)
        log.show(as_json, lambda: explanation_json(loaded), lambda: explanation(loaded))
