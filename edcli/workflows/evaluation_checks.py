"""What is watched in the evaluated rows, whatever is decided on them."""

from functools import cached_property

from edcli.assess.copies import find_copying
from edcli.assess.drift import Drift
from edcli.assess.drift_words import drift_warning
from edcli.assess.largest_stake import LargestStake
from edcli.dataset.fingerprints import FingerprintSample
from edcli.errors import DataError
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.workflows.evaluated_rows import DecidedRows
from edcli.workflows.evaluation_work import EvaluationWork


class EvaluationChecks:
    def __init__(self, models: dict[str, FittedModel], work: EvaluationWork) -> None:
        self._models, self._work, self._largest_stake = models, work, LargestStake()
        self._samples = {name: FingerprintSample() for name in models}
        self._rows, self._has_weight = 0, False

    def add(self, rows: DecidedRows) -> None:
        recorded = rows.recorded
        self._rows += len(recorded)
        self._has_weight |= bool(recorded.weight.any())
        for name, sample in self._samples.items():
            sample.add(rows.fingerprints[name])
        self._largest_stake.add(recorded, rows.lines, rows.origin.at)

    def require_rows(self, table_name: str) -> None:
        if not self._has_weight:
            why = ", as every weight is 0" if self._rows else ""
            raise DataError(f"{table_name}: there are no rows to evaluate{why}.")

    def finds_copies(self) -> bool:
        return bool(find_copying(self._samples["model"], self._work.variety.value or 0.0))

    @cached_property
    def drifts(self) -> list[Drift]:
        return self._work.drift.result()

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
