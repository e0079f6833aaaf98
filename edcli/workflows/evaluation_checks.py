"""What is watched in the evaluated rows, whatever is decided on them."""

from functools import cached_property

from edcli.assess.copies import find_copying, log_variety
from edcli.assess.drift import Drift, DriftMeter
from edcli.assess.drift_words import drift_warning
from edcli.assess.largest_stake import LargestStake
from edcli.dataset.fingerprints import FingerprintSample
from edcli.errors import DataError
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.workflows.evaluated_rows import DecidedRows


class EvaluationChecks:
    def __init__(self, models: dict[str, FittedModel]) -> None:
        self._models, model = models, models["model"]
        self._drift, self._largest_stake = DriftMeter(model.features, model.histograms), LargestStake()
        self._samples = {name: FingerprintSample() for name in models}
        self._variety = 0.0
        self._rows, self._has_weight = 0, False

    def add(self, rows: DecidedRows) -> None:
        recorded, matrix = rows.recorded, rows.scored.matrix
        self._rows += len(recorded)
        self._has_weight |= bool(recorded.weight.any())
        for name, sample in self._samples.items():
            sample.add(rows.fingerprints[name])
        self._variety = self._variety or log_variety(matrix[: len(self._models["model"].columns)])
        self._largest_stake.add(recorded, rows.lines, rows.origin.at)
        self._drift.add(matrix, rows.scored.fitted_score)

    def require_rows(self, table_name: str) -> None:
        if not self._has_weight:
            why = ", as every weight is 0" if self._rows else ""
            raise DataError(f"{table_name}: there are no rows to evaluate{why}.")

    def finds_copies(self) -> bool:
        return bool(find_copying(self._samples["model"], self._variety))

    @cached_property
    def drifts(self) -> list[Drift]:
        return self._drift.result()

    def report(self, log: Log) -> None:
        of_training = map(self._training_rows_warning, self._models)
        for warning in filter(None, [drift_warning(self.drifts), *of_training, self._largest_stake.warning()]):
            log.warn(warning)

    def _training_rows_warning(self, name: str) -> str | None:
        seen = self._models[name].seen_rows
        if not (share := seen.share_of(self._samples[name]) if seen else 0):
            return None
        which = "These are" if share > 0.95 else f"About {share:.0%} of these are"
        return (
            f"{which} rows that {'the model' if name == 'model' else name} was trained on, so its figures flatter it. "
            "Evaluate on rows that it has not seen."
        )
