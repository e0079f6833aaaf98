"""A folder that appears whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePath

from edcli.errors import DataError
from edcli.tables.output import Output, copy_access, new_file, writing_errors
from edcli.tables.unfinished import path_beside, undisturbed, unfinished


def names_a_folder(path: str) -> bool:
    return path.endswith(("/", os.sep))


class OutputFolder:
    def __init__(self, path: str, target: str, temporary: str) -> None:
        """`path` is as it was typed, and `target` is where it leads."""
        self.path, self._target, self._temporary = path, target, temporary
        self._kinds: dict[PurePath, str] = {}  # Of its files and subfolders.

    def plan(self, names: Sequence[str]) -> None:
        """These are all the files that it will hold."""
        subfolders = {parent for name in names for parent in PurePath(name).parents[:-1]}
        self._kinds = dict.fromkeys(subfolders, "folder") | dict.fromkeys(map(PurePath, names), "file")
        self.check_nothing_would_be_lost()
        with writing_errors(self.path), undisturbed:
            for subfolder in sorted(subfolders):
                os.mkdir(os.path.join(self._temporary, subfolder))
                copy_access(os.path.join(self._target, subfolder), os.path.join(self._temporary, subfolder))

    @contextmanager
    def open(self, name: str) -> Iterator[Output]:
        temporary = os.path.join(self._temporary, name)
        with new_file(temporary, os.path.join(self.path, name)) as output:
            copy_access(os.path.join(self._target, name), temporary)
            yield output

    def check_nothing_would_be_lost(self) -> None:
        """The old folder is replaced whole, so it may hold only what the new one has too."""
        for entry, kind in _entries_of(self._target):
            if self._kinds.get(entry) != kind:
                raise DataError(
                    f"{self.path}: it holds the {kind} {entry}, which this run would not write, and the folder is "
                    "replaced whole. Move that away, or name another folder with -o."
                )
            if not os.access(os.path.join(self._target, entry), os.W_OK):
                old = os.path.join(self.path, entry)
                raise DataError(f"{old}: cannot write it: permission denied. Name another place with -o.")


@contextmanager
def open_output_folder(path: str) -> Iterator[OutputFolder]:
    """Write beside the folder, and take its place only if the block ends well."""
    target = os.path.realpath(path)
    with unfinished(path_beside(target)) as temporary, ExitStack() as leftovers:
        with writing_errors(path):
            os.mkdir(temporary)
        copy_access(target, temporary)
        folder = OutputFolder(path, target, temporary)
        yield folder
        folder.check_nothing_would_be_lost()
        with writing_errors(path), undisturbed:
            leftovers.enter_context(unfinished(_put_in_place(temporary, target)))


def _put_in_place(new: str, target: str) -> str:
    """Where any old folder has gone."""
    os.stat(new)  # A signal may have removed it.
    aside = path_beside(target)
    try:
        if os.path.exists(target):
            os.rename(target, aside)
        os.rename(new, target)
    except BaseException:
        if os.path.exists(aside) and not os.path.exists(target):
            with writing_errors(f"{target}, whose old files are now in {aside}"):
                os.rename(aside, target)
        raise
    return aside


def _entries_of(folder: str) -> Iterator[tuple[PurePath, str]]:
    """Each with its kind."""
    if not os.path.isdir(folder):
        return
    with writing_errors(folder):
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for entry in entries:
        kind = "link" if entry.is_symlink() else "folder" if entry.is_dir() else "file"
        yield PurePath(entry.name), kind
        if kind == "folder":
            yield from ((entry.name / inner, inner_kind) for inner, inner_kind in _entries_of(entry.path))
