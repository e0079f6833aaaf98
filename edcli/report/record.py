"""What went into a model or a report, so that it can be checked and repeated."""

import shlex
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from edcli.dataset.provenance import FileRecord, Period, Provenance
from edcli.words import counted

RECORD_TITLE = "Record"


def file_lines(role: str, files: Iterable[FileRecord]) -> list[str]:
    return [f"{role} {_file_words(file)}" for file in files]


def _file_words(file: FileRecord) -> str:
    rows = "" if file.rows is None else f"{counted(file.rows, 'row')}, "
    return f"{file.name}: {rows}" + (f"SHA-256 {file.sha256}" if file.sha256 else "no hash, as it was no file on disk")


def period_lines(role: str, period: Period | None) -> list[str]:
    return [f"{role}: {period.column.name} from {period.first} to {period.last}"] if period else []


def training_lines(provenance: Provenance | None) -> list[str]:
    if provenance is None:
        return ["Fitted by edcli 0.1.0, which recorded no files and no command."]
    return [
        *file_lines("Trained on", provenance.files),
        *period_lines("Training period", provenance.period),
        f"Fitted by edcli {provenance.version}. To repeat the fit: {shlex.join(provenance.command)}",
    ]


def provenance_json(provenance: Provenance | None) -> dict[str, Any] | None:
    if provenance is None:
        return None
    period = provenance.period
    return {
        "files": list(map(asdict, provenance.files)),
        "period": period and {"column": period.column.name, "first": period.first, "last": period.last},
        "command": shlex.join(provenance.command),
        "version": provenance.version,
    }
