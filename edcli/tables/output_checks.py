"""Refusing, before any long work, an output that would destroy another file of the run or cannot be written."""

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from edcli.errors import DataError, UsageError
from edcli.tables.output import descriptor_of, is_device_or_pipe, is_stdout
from edcli.tables.output_folder import names_a_folder
from edcli.tables.paths import DataPath, would_be_read
from edcli.tables.source import is_pipe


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
        _check_is_not_read(path, flag, inputs)
        taken[identity] = f"the file of {flag}"
        _check_writable(path, flag)


def check_output_folder(
    path: str, files: Sequence[DataPath], inputs: Sequence[str], other_outputs: Mapping[str, str | None]
) -> None:
    """For -o FOLDER/. `files` are those of the data, and `inputs` are all the paths that were named."""
    target = os.path.realpath(path)
    if any(is_pipe(file.path) for file in files):
        raise UsageError(f"-o {path} names each output after its input, so it needs files, and not a pipe.")
    for each in (*inputs, *(file.path for file in files)):
        if _lies_in(each, target):
            raise UsageError(f"-o {path} would replace the folder that holds {each}. Choose another folder.")
    for flag, other in other_outputs.items():
        if other and _lies_in(other, target):
            raise UsageError(f"{flag} {other} lies in {path}, which is replaced whole. Write it elsewhere.")
    _check_is_not_read(path, "-o", inputs)
    if os.path.ismount(target) or _lies_in(os.curdir, target):
        raise DataError(f"{path}: cannot replace it while it is in use. Name a new folder inside it with -o.")
    if os.path.exists(target) and not os.path.isdir(target):
        raise DataError(f"{path}: cannot write it: it is a file. Name a folder with -o, or leave out the last /.")
    _check_can_be_replaced(path, "-o")


def _lies_in(path: str, real_folder: str) -> bool:
    """Either what it leads to does, or the link itself."""
    link = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
    return path != "-" and any(PurePath(each).is_relative_to(real_folder) for each in (os.path.realpath(path), link))


def _check_is_not_read(path: str, flag: str, inputs: Sequence[str]) -> None:
    for folder in inputs:
        if descriptor_of(path) is None and would_be_read(path, folder):
            raise UsageError(
                f"{flag} {path} lies in {folder}, and would be read as data next time. Write it elsewhere."
            )


def _check_writable(path: str, flag: str) -> None:
    if os.path.isdir(path) or names_a_folder(path):
        raise DataError(f"{path}: cannot write it: it is a folder. Name a file with {flag}.")
    if descriptor_of(path) is None and not is_device_or_pipe(path):
        _check_can_be_replaced(path, flag)


def _check_can_be_replaced(path: str, flag: str) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    # In `missing/../x`, the real path skips what is missing, and leads to a file that no other check has seen.
    if not (os.path.isdir(folder) and os.path.isdir(PurePath(path).parent)):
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
