"""The paths of a run: finding the files that they name, and checking its outputs.

An output that would destroy another file of the run, or that cannot be written, is refused before any long work.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from urllib.parse import unquote

from edcli.errors import DataError, UsageError
from edcli.io.atomic import descriptor_of, is_device_or_pipe, is_stdout, names_a_folder
from edcli.text import mention

# Excel marks a workbook as open with `~$`. Spark hides `_name`, but not the partition `_name=value`.
_HIDDEN = re.compile(r"\.|~\$|_[^=]*$")
_ICEBERG_VERSION = re.compile(r"(v\d+|\d+(-[\w-]+)?)(\.gz)?\.metadata\.json")
_MISSING_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataPath:
    """One file of a run's data."""

    path: str
    name: str  # Its path below the folder that was named. With several paths, the folder's name is in front.
    partition: Mapping[str, str | None] = field(default_factory=dict)  # From the `key=value` folders above it.


def source_name(path: str) -> str:
    """Return a path as messages show it."""
    return "standard input" if path == "-" else path


def can_reopen(path: str) -> bool:
    """Return whether a path names a regular file, which can be read more than once."""
    return path != "-" and not path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/")) and os.path.isfile(path)


def is_pipe(path: str) -> bool:
    """Return whether a path names a pipe, or anything else that exists but can be read only once."""
    return path == "-" or (os.path.exists(path) and not can_reopen(path))


@contextmanager
def reading_errors(name: str) -> Iterator[None]:
    """Turn a failure to read into a message."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{name}: cannot read it: {error.strerror}.") from None


# Finding the files.


def files_of(paths: Sequence[str]) -> list[DataPath]:
    """List the files that some paths name. A folder gives its files in name order, with those of its subfolders."""
    files = [file for path in paths for file in _files_at(path, is_alone=len(paths) == 1)]
    first_names: dict[str, str] = {}
    for file in files:
        real_path = os.path.realpath(file.path)
        if real_path in first_names:
            raise UsageError(f"{first_names[real_path]} is named twice, so its rows would count twice.")
        first_names[real_path] = file.path
    return files


def _files_at(path: str, is_alone: bool) -> list[DataPath]:
    # A shell's pattern may name the files of a versioned table one by one.
    if _is_folder(path) or path.lower().endswith(".parquet"):
        for parent in PurePath(os.path.realpath(path)).parents:
            _refuse_versioned_table(str(parent), f"{path}: it is part of {parent}, which is")
    if not _is_folder(path):
        return [DataPath(path, os.path.basename(path))]
    name = "" if is_alone else os.path.basename(os.path.abspath(path))
    folder = DataPath(path, name, _partition_of(os.path.basename(os.path.normpath(path))))
    if not (files := list(_walk(folder, set()))):
        raise DataError(f"{path}: the folder has no data. Empty files, and names that start with . or _, are left out.")
    return files


def _walk(folder: DataPath, walked: set[str]) -> Iterator[DataPath]:
    """Yield the files below a folder. `walked` keeps a link from leading round in a circle."""
    walked.add(os.path.realpath(folder.path))
    _refuse_versioned_table(folder.path, f"{folder.path}: it is")
    with reading_errors(folder.path):
        names = sorted(name for name in os.listdir(folder.path) if not _HIDDEN.match(name))
    for name in names:
        entry = DataPath(os.path.join(folder.path, name), os.path.join(folder.name, name), folder.partition)
        if not os.path.isdir(entry.path):
            if not (os.path.isfile(entry.path) and os.path.getsize(entry.path) == 0):
                yield entry
        elif os.path.realpath(entry.path) not in walked:
            yield from _walk(replace(entry, partition={**folder.partition, **_partition_of(name)}), walked)


def _refuse_versioned_table(folder: str, subject: str) -> None:
    """Refuse a folder in which only a log tells which files and rows are current. `subject` starts the message."""
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        kind = "a Delta"
    elif os.path.isdir(os.path.join(folder, ".hoodie")):
        kind = "a Hudi"
    elif any(map(_ICEBERG_VERSION.match, _names_in(os.path.join(folder, "metadata")))):
        kind = "an Iceberg"
    else:
        return
    raise DataError(
        f"{subject} {kind} table, whose files may still hold deleted and replaced rows. Export its current rows as "
        "Parquet or CSV to a place outside it, and name that."
    )


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _partition_of(folder_name: str) -> dict[str, str | None]:
    """Return the column and the value that a folder named `key=value` gives to its rows."""
    key, equals, value = folder_name.partition("=")
    return {unquote(key): None if value == _MISSING_PARTITION_VALUE else unquote(value)} if key and equals else {}


def _is_folder(path: str) -> bool:
    return path != "-" and os.path.isdir(path)


# Checking the outputs.


def check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[str]) -> None:
    """Refuse outputs that clash with the inputs or with each other, or that cannot be written.

    `outputs` has each flag's path, or None if the flag was not given.
    """
    if inputs.count("-") > 1:
        raise UsageError("Only one input can come from standard input, and only once. Name the files of the others.")
    to_stdout = [flag for flag, path in outputs.items() if is_stdout(path)]
    if len(to_stdout) > 1:
        raise UsageError(f"{mention(to_stdout[-1])} needs a file of its own, since standard output is taken.")
    taken = {_identity(path, 0 if path == "-" else None): "an input" for path in inputs}
    for flag, path in outputs.items():
        if path is None:
            continue
        if not path:
            raise UsageError(f"{mention(flag)} needs a file name.")
        identity = _identity(path, descriptor_of(path))
        if identity is not None and identity in taken:
            name = "Standard output" if is_stdout(path) else mention(flag, path)
            raise UsageError(f"{name} would overwrite {taken[identity]}. Choose another file.")
        _check_is_not_read(path, flag, inputs)
        taken[identity] = f"the file of {mention(flag)}"
        _check_writable(path, flag)


def check_output_folder(
    path: str, files: Sequence[DataPath], inputs: Sequence[str], other_outputs: Mapping[str, str | None]
) -> None:
    """Check the folder of -o FOLDER/. `files` are those of the data, and `inputs` are all the paths that were named."""
    target = os.path.realpath(path)
    if any(is_pipe(file.path) for file in files):
        raise UsageError(f"-o {path} names each output after its input, so it needs files, and not a pipe.")
    for input_path in (*inputs, *(file.path for file in files)):
        if _lies_in(input_path, target):
            raise UsageError(f"-o {path} would replace the folder that holds {input_path}. Choose another folder.")
    for flag, other in other_outputs.items():
        if other and _lies_in(other, target):
            raise UsageError(f"{mention(flag, other)} lies in {path}, which is replaced whole. Write it elsewhere.")
    _check_is_not_read(path, "-o", inputs)
    if os.path.ismount(target) or _lies_in(os.curdir, target):
        raise DataError(f"{path}: cannot replace it while it is in use. Name a new folder inside it with -o.")
    if os.path.exists(target) and not os.path.isdir(target):
        raise DataError(f"{path}: cannot write it: it is a file. Name a folder with -o, or leave out the last /.")
    _check_can_be_replaced(path, "-o")


def _lies_in(path: str, real_folder: str) -> bool:
    """Return whether a path lies in a folder. For a link, either the link itself or its target may."""
    link = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
    return path != "-" and any(PurePath(real).is_relative_to(real_folder) for real in (os.path.realpath(path), link))


def _check_is_not_read(path: str, flag: str, inputs: Sequence[str]) -> None:
    """Refuse an output that would be among the files of an input folder."""
    if descriptor_of(path) is not None:
        return
    real_path = os.path.realpath(path)
    for folder in filter(_is_folder, inputs):
        real_folder = os.path.join(os.path.realpath(folder), "")
        names = real_path.removeprefix(real_folder).split(os.sep)
        if real_path.startswith(real_folder) and not any(map(_HIDDEN.match, names)):
            raise UsageError(
                f"{mention(flag, path)} lies in {folder}, and would be read as data next time. Write it elsewhere."
            )


def _check_writable(path: str, flag: str) -> None:
    if os.path.isdir(path) or names_a_folder(path):
        raise DataError(f"{path}: cannot write it: it is a folder. Name a file with {mention(flag)}.")
    if descriptor_of(path) is None and not is_device_or_pipe(path):
        _check_can_be_replaced(path, flag)


def _check_can_be_replaced(path: str, flag: str) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    # In `missing/../x`, the real path skips what is missing, and leads to a file that no other check has seen.
    if not (os.path.isdir(folder) and os.path.isdir(PurePath(path).parent)):
        raise DataError(f"{path}: cannot write it: its folder does not exist.")
    is_read_only = os.path.exists(path) and not os.access(path, os.W_OK)
    if is_read_only or not os.access(folder, os.W_OK):
        raise DataError(f"{path}: cannot write it: permission denied. Name another place with {mention(flag)}.")


def _identity(path: str, descriptor: int | None) -> object:
    """Return a value that all names of one regular file share, or None for a pipe or a device."""
    try:
        status = os.stat(path) if descriptor is None else os.fstat(descriptor)
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
