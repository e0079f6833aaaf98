"""The model file: one checksummed, versioned JSON document. docs/model-format.md describes it."""

import hashlib
import json
from typing import Any

import numpy as np

from edcli import __version__
from edcli.data import source
from edcli.errors import DataError, EdcliError
from edcli.model.codec import decode, encode
from edcli.model.model import Model

FORMAT = "edcli-model"
VERSION = 1
MAX_BYTES = 256_000_000


def checksum(document: dict[str, Any]) -> str:
    """It covers the content and not its layout, so a file survives pretty-printing and new line ends."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return "sha256:" + hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def model_bytes(model: Model) -> bytes:
    head = {"format": FORMAT, "format_version": VERSION, "edcli_version": __version__}
    body = encode(model)
    document = head | {"checksum": checksum(head | body)} | body
    lines = [f'"{key}":{json.dumps(value, separators=(",", ":"), allow_nan=False)}' for key, value in document.items()]
    data = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if len(data) > MAX_BYTES:
        raise DataError(f"The model would be larger than the limit of {MAX_BYTES // 10**6} MB. Use fewer columns.")
    return data


def read_model(path: str) -> Model:
    name = source.shown(path)
    with source.opened(path) as stream, source.reading(name):
        foreign = DataError(f"{name}: it is not an edcli model. Name the file that `edcli fit` wrote, before the data.")
        if not stream.peek(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            raise foreign
        data = b""
        while len(data) <= MAX_BYTES and (more := stream.read(max(1 << 20, min(len(data), MAX_BYTES + 1 - len(data))))):
            data += more
    if len(data) > MAX_BYTES:
        raise DataError(f"{name}: it is larger than the limit of {MAX_BYTES // 10**6} MB for a model.")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise (_damaged(name, "it is cut off or not valid JSON") if FORMAT.encode() in data else foreign) from None
    if document.get("format") != FORMAT:
        raise foreign
    version = document.get("format_version")
    if type(version) is int and version > VERSION:
        raise DataError(
            f"{name}: it has model format {version}, newer than this edcli reads ({VERSION}). Upgrade edcli."
        )
    try:
        if version != VERSION or document.get("checksum") != checksum(document):
            raise _damaged(name, "its checksum does not match")
        try:
            with np.errstate(all="ignore"):
                model: Model = decode(document, Model)
                model.try_out()
        except EdcliError as error:
            raise ValueError(error) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, MemoryError):
        raise _damaged(name, "its parts do not fit together") from None
    return model


def _damaged(name: str, cause: str) -> DataError:
    return DataError(f"{name}: the model is damaged: {cause}. Restore it from a copy, or fit it again.")
