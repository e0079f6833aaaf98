"""Refusing, before any long work, an output that would destroy another file of the run or cannot be written."""

import os
import stat
from collections.abc import Mapping, Sequence

from edcli.errors import DataError, UsageError
from edcli.tables.output import descriptor_of, is_device_or_pipe, is_stdout
from edcli.tables.paths import would_be_read


def check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[str]) -> None:
    """`outputs` has each flag's path, or None if it was not given."""
    if inputs.count("-") > 1:
        raise UsageError("Only one input can come from standard input, and only once. Name the files of the others.")
    to_stdout = [flag for flag, path in outputs.items() if is_stdout(path)]
    if len(to_stdout) > 1:
        raise UsageError(f"{to_stdout[-1]} needs a file of its own, since standard output is taken.")
    taken = {_identity(path, 0 if path == "-" else None): "an input" for path in inputs}
    for flag, path in outputs.items():
        if path is None:
            continue
        if not path:
            raise UsageError(f"{flag} needs a file name.")
        identity = _identity(path, descriptor_of(path))
        if identity is not None and identity in taken:
            name = "Standard output" if is_stdout(path) else f"{flag} {path}"
            raise UsageError(f"{name} would overwrite {taken[identity]}. Choose another file.")
        for folder in inputs:
            if descriptor_of(path) is None and would_be_read(path, folder):
                raise UsageError(
                    f"{flag} {path} lies in {folder}, and would be read as data next time. Write it elsewhere."
                )
        taken[identity] = f"the file of {flag}"
        _check_writable(path, flag)


def _check_writable(path: str, flag: str) -> None:
    if os.path.isdir(path) or path.endswith(os.sep):
        raise DataError(f"{path}: cannot write it: it is a folder. Name a file with {flag}.")
    if descriptor_of(path) is not None or is_device_or_pipe(path):
        return
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise DataError(f"{path}: cannot write it: its folder does not exist.")
    is_read_only = os.path.exists(path) and not os.access(path, os.W_OK)
    if is_read_only or not os.access(folder, os.W_OK):
        raise DataError(f"{path}: cannot write it: permission denied. Name another place with {flag}.")


def _identity(path: str, descriptor: int | None) -> object:
    """What two names of one regular file share. Pipes and devices have none."""
    try:
        status = os.stat(path) if descriptor is None else os.fstat(descriptor)
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
