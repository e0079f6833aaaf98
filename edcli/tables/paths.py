"""From the paths that a user names to the files of one table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from edcli.errors import DataError, UsageError
from edcli.tables.source import reading_errors

# The last is how Excel marks a workbook as open.
_HIDDEN_STARTS = (".", "_", "~$")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataPath:
    path: str
    name: str  # Its path below the folder that was named. Of several folders, each keeps its own name in front.
    partition: Mapping[str, str | None] = field(default_factory=dict)  # From the `key=value` folders above it.


def files_of(paths: Sequence[str]) -> list[DataPath]:
    files = [file for path in paths for file in _files_at(path, is_alone=len(paths) == 1)]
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


def _files_at(path: str, is_alone: bool) -> list[DataPath]:
    if not _is_folder(path):
        return [DataPath(path, os.path.basename(path))]
    name = "" if is_alone else os.path.basename(os.path.abspath(path))
    folder = DataPath(path, name, _column_of(os.path.basename(os.path.normpath(path))))
    if not (files := list(_walk(folder, set()))):
        raise DataError(f"{path}: the folder has no data. Empty files, and names that start with . or _, are left out.")
    return files


def _walk(folder: DataPath, walked: set[str]) -> Iterator[DataPath]:
    """`walked` keeps a link from leading round in a circle."""
    walked.add(os.path.realpath(folder.path))
    with reading_errors(folder.path):
        names = sorted(name for name in os.listdir(folder.path) if not name.startswith(_HIDDEN_STARTS))
    for name in names:
        entry = DataPath(os.path.join(folder.path, name), os.path.join(folder.name, name), folder.partition)
        if not os.path.isdir(entry.path):
            if not (os.path.isfile(entry.path) and os.path.getsize(entry.path) == 0):
                yield entry
        elif os.path.realpath(entry.path) not in walked:
            yield from _walk(replace(entry, partition={**folder.partition, **_column_of(name)}), walked)


def _column_of(folder_name: str) -> dict[str, str | None]:
    key, equals, value = folder_name.partition("=")
    return {unquote(key): None if value == _NO_VALUE else unquote(value)} if key and equals else {}
