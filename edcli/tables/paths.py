"""From the paths that a user names to the files of one table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from edcli.errors import DataError, UsageError
from edcli.tables.source import reading_errors

# The last is how Excel marks a workbook as open.
_HIDDEN_STARTS = (".", "_", "~$")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataPath:
    path: str
    partition: Mapping[str, str | None] = field(default_factory=dict)  # From the `key=value` folders above it.


def files_of(paths: Sequence[str]) -> list[DataPath]:
    files = [file for path in paths for file in (_files_of_folder(path) if _is_folder(path) else [DataPath(path)])]
    first_names: dict[str, str] = {}
    for file in files:
        real_path = os.path.realpath(file.path)
        if real_path in first_names:
            raise UsageError(f"{first_names[real_path]} is named twice, so its rows would count twice.")
        first_names[real_path] = file.path
    return files


def would_be_read(path: str, folder: str) -> bool:
    """Whether a file at this path would be among the folder's."""
    if not _is_folder(folder):
        return False
    real_path, real_folder = os.path.realpath(path), os.path.join(os.path.realpath(folder), "")
    names = real_path.removeprefix(real_folder).split(os.sep)
    return real_path.startswith(real_folder) and not any(name.startswith(_HIDDEN_STARTS) for name in names)


def _is_folder(path: str) -> bool:
    return path != "-" and os.path.isdir(path)


def _files_of_folder(folder: str) -> list[DataPath]:
    if not (files := list(_walk(folder, _column_of(os.path.basename(os.path.normpath(folder))), set()))):
        raise DataError(
            f"{folder}: the folder has no data. Empty files, and names that start with . or _, are left out."
        )
    return files


def _walk(folder: str, partition: dict[str, str | None], walked: set[str]) -> Iterator[DataPath]:
    """`walked` keeps a link from leading round in a circle."""
    walked.add(os.path.realpath(folder))
    with reading_errors(folder):
        names = sorted(name for name in os.listdir(folder) if not name.startswith(_HIDDEN_STARTS))
    for name in names:
        path = os.path.join(folder, name)
        if not os.path.isdir(path):
            if not (os.path.isfile(path) and os.path.getsize(path) == 0):
                yield DataPath(path, partition)
        elif os.path.realpath(path) not in walked:
            yield from _walk(path, partition | _column_of(name), walked)


def _column_of(folder_name: str) -> dict[str, str | None]:
    key, equals, value = folder_name.partition("=")
    return {unquote(key): None if value == _NO_VALUE else unquote(value)} if key and equals else {}
