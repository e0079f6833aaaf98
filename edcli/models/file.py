"""The model file: one checksummed, versioned JSON document. docs/model-format.md describes it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from edcli.costs.spec import DEFAULT_ACTION
from edcli.errors import DataError, EdcliError
from edcli.io.paths import reading_errors, source_name
from edcli.io.sources import FileRecord, open_source
from edcli.models.base import Constant, Function
from edcli.models.format1 import Json, from_format_1
from edcli.models.format2 import from_format_2
from edcli.models.model import FittedAction, FittedModel
from edcli.models.registry import SharedFunction
from edcli.stored import from_json, require, to_json
from edcli.text import spell_mentions
from edcli.version import __version__

FORMAT = "edcli-model"
# Once a format has been released, a change to any stored class takes a new version and a migration.
VERSION = 3
# For each old format, this is the way to the next one.
MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: from_format_1, 2: from_format_2}
MAX_BYTES = 256_000_000
_HEAD_KEYS = ("format", "format_version", "edcli_version", "checksum")
_COMPACT = (",", ":")


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model with its file's bytes, which need not be on disk yet."""

    name: str
    content: bytes
    model: FittedModel
    path: str | None = None  # Where it lies on disk. No output may overwrite it.

    @property
    def record(self) -> FileRecord:
        """The file's name and hash, by which a result says which model it used."""
        return FileRecord(source_name(self.name), None, hashlib.sha256(self.content).hexdigest())


def open_model(source: ModelFile | str) -> ModelFile:
    """Read the model at a path. One that is in memory already stays as it is."""
    return replace(parse_model_file(_read_content(source), source), path=source) if isinstance(source, str) else source


def parse_model_file(content: bytes, path: str) -> ModelFile:
    """Verify a file's checksum, migrate an old format, and have the model check itself. Damage raises `DataError`."""
    name = source_name(path)
    document = _parse_document(content, name)
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise _damaged(name, "it has no format version")
    if version > VERSION:
        raise DataError(
            f"{name}: it has model format {version}, newer than this edcli reads ({VERSION}). Upgrade edcli."
        )
    if not _checksum_matches(document):
        raise _damaged(name, "its checksum does not match")
    try:
        body = {key: value for key, value in document.items() if key not in _HEAD_KEYS}
        for old_version in range(version, VERSION):
            body = MIGRATIONS[old_version](body)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise _damaged(name, f"it does not have the parts of format {version}") from None
    try:
        with np.errstate(all="ignore"):
            model = _as_working(from_json(body, FittedModel))
            model.check()
    except (msgspec.ValidationError, ValueError, RecursionError, EdcliError) as error:
        raise _damaged(name, f"its parts do not fit together ({str(error).rstrip('.')})") from None
    return ModelFile(path, content, model)


def model_bytes(model: FittedModel) -> bytes:
    """Write a model as its file's content, with a line for each of the top keys."""
    head = {"format": FORMAT, "format_version": VERSION, "edcli_version": __version__}
    body = to_json(_as_stored(model))
    document = head | {"checksum": checksum(head | body)} | body
    lines = [f'"{key}":{json.dumps(value, separators=_COMPACT)}' for key, value in document.items()]
    data = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if len(data) > MAX_BYTES:
        raise DataError(f"The model would be larger than the limit of {MAX_BYTES // 10**6} MB. Use fewer columns.")
    return data


def checksum(document: Json) -> str:
    """Hash a document's content and not its layout, so that a file survives pretty-printing and new line ends.

    A number that is not finite raises ValueError.
    """
    content = {key: value for key, value in document.items() if key != "checksum"}
    canonical = json.dumps(content, sort_keys=True, separators=_COMPACT, allow_nan=False)
    return "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()


def _as_stored(model: FittedModel) -> FittedModel:
    """Take out what the file holds only once: the functions that actions share, and the costs' copy of the name.

    Stored texts name flags, whether the command line or Python made the model.
    """
    numbers: dict[Function, int] = {}

    def shared(function: Function) -> Function:
        if function in numbers:
            return SharedFunction(numbers[function])
        if not isinstance(function, Constant):
            numbers[function] = len(numbers)
        return function

    def stored(action: FittedAction) -> FittedAction:
        costs = action.costs.replace(action=DEFAULT_ACTION, is_incremental=False)
        return action.replace(costs=costs, scorer=action.scorer.with_functions(shared))

    treatment = model.treatment
    return model.replace(
        actions=tuple(map(stored, model.actions)),
        ignored=tuple(column.replace(reason=spell_mentions(column.reason)) for column in model.ignored),
        treatment=treatment and treatment.replace(caveats=tuple(map(spell_mentions, treatment.caveats))),
    )


def _as_working(model: FittedModel) -> FittedModel:
    """Undo `_as_stored`, and give each feature the class of its kind."""
    functions: list[Function] = []

    def resolved(function: Function) -> Function:
        if isinstance(function, SharedFunction):
            require(function.number < len(functions), "a shared function is not there")
            return functions[function.number]
        if not isinstance(function, Constant):
            functions.append(function)
        return function

    def working(action: FittedAction) -> FittedAction:
        costs = action.costs.replace(action=action.name, is_incremental=model.treatment is not None)
        return action.replace(costs=costs, scorer=action.scorer.with_functions(resolved))

    features = tuple(feature.as_subclass() for feature in model.features)
    return model.replace(features=features, actions=tuple(map(working, model.actions)))


def _read_content(path: str) -> bytes:
    name = source_name(path)
    with open_source(path) as stream, reading_errors(name):
        # A large data file that is given as the model is refused without being read.
        if not stream.peek(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            raise _not_a_model(name)
        data = bytearray()
        while len(data) <= MAX_BYTES and (chunk := stream.read(1 << 20)):
            data += chunk
    if len(data) > MAX_BYTES:
        raise DataError(f"{name}: it is larger than the limit of {MAX_BYTES // 10**6} MB for a model.")
    return bytes(data)


def _parse_document(data: bytes, name: str) -> Json:
    try:
        document: Json = json.loads(data)
    except (ValueError, RecursionError):
        if FORMAT.encode() in data:
            raise _damaged(name, "it is cut off or not valid JSON") from None
        raise _not_a_model(name) from None
    if document.get("format") != FORMAT:
        raise _not_a_model(name)
    return document


def _checksum_matches(document: Json) -> bool:
    try:
        return document.get("checksum") == checksum(document)
    except (ValueError, RecursionError):
        return False


def _not_a_model(name: str) -> DataError:
    return DataError(f"{name}: it is not an edcli model. Name the file that `edcli fit` wrote, before the data.")


def _damaged(name: str, cause: str) -> DataError:
    return DataError(f"{name}: the model is damaged: {cause}. Restore it from a copy, or fit it again.")
