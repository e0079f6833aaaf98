"""Refusing an output that would replace a file of another kind, or a model's training file.

Replacing a model by a model, or scores by scores, is what -o is for. Anything else is a slip that loses a file.
"""

import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from edcli.errors import EdcliError, UsageError
from edcli.io.atomic import descriptor_of
from edcli.io.files import DataFiles
from edcli.io.paths import can_reopen, reading_errors
from edcli.io.sources import sha256_of
from edcli.log import Log
from edcli.models.file import FORMAT
from edcli.models.model import FittedModel
from edcli.text import mention

FileKind = Literal[
    "a model", "a report", "a query", "scored rows", "rejected rows", "simulated rows", "a table", "something else"
]

_FIRST_BYTES = 4_096
_STARTS: dict[FileKind, bytes] = {
    "a model": rb"\{(?s:.*)" + FORMAT.encode(),
    "a report": rb"<!doctype html",
    "a query": rb"(with|select)\s|--",
    "rejected rows": rb"line,reason,record\b",
}
# Such as a placeholder. It has nothing to lose.
_FEW_WORDS = re.compile(rb"[\w .]{0,60}\s*")


def check_replaceable(outputs: Mapping[str, tuple[str | None, FileKind]]) -> None:
    """Refuse to replace a file that is not of the kind that is to be written. `outputs` are by flag."""
    for flag, (path, wanted) in outputs.items():
        if path and _is_replaced(path) and (found := _kind_of(path)) not in (None, wanted):
            raise UsageError(
                f"{mention(flag, path)}: that file holds {found}, which would be replaced by {wanted}. Choose another "
                "name, or delete it first."
            )
        if path and wanted in ("a model", "a report") and path.lower().endswith(".gz"):
            raise UsageError(f"{mention(flag, path)}: {wanted} is never compressed. Choose a name without .gz.")


def check_is_not_training_file(path: str, model: FittedModel) -> None:
    """Refuse to replace a file that a model was fitted on, as it may have been on rows that an earlier one scored."""
    records = model.provenance.files if model.provenance else ()
    hashes = [record.sha256 for record in records if os.path.basename(record.name) == os.path.basename(path)]
    if hashes and _is_replaced(path) and sha256_of(path, None) in hashes:
        raise UsageError(f"{mention('-o', path)}: the model was trained on that file. Choose another name.")


def _is_replaced(path: str) -> bool:
    return descriptor_of(path) is None and can_reopen(path)


def _kind_of(path: str) -> FileKind | None:
    """Tell what a file holds, or return None if that is next to nothing."""
    with reading_errors(path), open(path, "rb") as file:
        start = file.read(_FIRST_BYTES)
    with suppress(zlib.error):  # It may be gzip.
        start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, _FIRST_BYTES) or start
    start = start.lstrip(b"\xef\xbb\xbf \t\r\n")
    if _FEW_WORDS.fullmatch(start):
        return None
    for kind, pattern in _STARTS.items():
        if re.match(pattern, start, re.IGNORECASE):
            return kind
    # In a wide table of odd cells, the header is all that can be relied on.
    if b"decision_score" in start.partition(b"\n")[0]:
        return "scored rows"
    try:
        with DataFiles((path,)).open_table(Log()) as table:
            names = table.names
    except EdcliError:
        return "something else"
    if any(name.endswith("decision_score") for name in names):
        return "scored rows"
    if _are_simulated(names):
        return "simulated rows"
    return "a table" if len(names) > 1 else "something else"


def _are_simulated(names: list[str]) -> bool:
    """Tell whether these are just the columns that some scenario has."""
    from edcli.datasets import DEFAULT_GAMMA, SCENARIOS, simulated_frames

    frames = (next(simulated_frames(name, 1, 0, DEFAULT_GAMMA, truth)) for name in SCENARIOS for truth in (False, True))
    return any(frame.columns == names for frame in frames)
