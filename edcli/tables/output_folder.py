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
    def __init__(self, path: str, temporary: str) -> None:
        self.path, self._temporary = path, temporary
        self._entries: set[PurePath] = set()  # Its files and subfolders.

    def plan(self, names: Sequence[str]) -> None:
        """These are all the files that it will hold."""
        subfolders = {parent for name in names for parent in PurePath(name).parents[:-1]}
        self._entries = subfolders.union(map(PurePath, names))
        self.check_nothing_would_be_lost()
        with writing_errors(self.path), undisturbed:
            for subfolder in sorted(subfolders):
                os.mkdir(os.path.join(self._temporary, subfolder))
                copy_access(os.path.join(self.path, subfolder), os.path.join(self._temporary, subfolder))

    @contextmanager
    def open(self, name: str) -> Iterator[Output]:
        final, temporary = os.path.join(self.path, name), os.path.join(self._temporary, name)
        with new_file(temporary, final) as output:
            copy_access(final, temporary)
            yield output

    def check_nothing_would_be_lost(self) -> None:
        """The old folder is replaced whole, so it may hold only what the new one has too."""
        for entry in _entries_of(self.path):
            if entry not in self._entries:
                raise DataError(
                    f"{self.path}: it holds {entry}, which this run would not write, and the folder is replaced whole. "
                    "Move that away, or name another folder with -o."
                )
            old = os.path.join(self.path, entry)
            if os.path.exists(old) and not os.access(old, os.W_OK):
                raise DataError(f"{old}: cannot write it: permission denied. Name another place with -o.")


@contextmanager
def open_output_folder(path: str) -> Iterator[OutputFolder]:
    """Write beside the folder, and take its place only if the block ends well."""
    target = os.path.realpath(path)
    with unfinished(path_beside(target)) as temporary, ExitStack() as leftovers:
        with writing_errors(path):
            os.mkdir(temporary)
        copy_access(target, temporary)
        folder = OutputFolder(path, temporary)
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


def _entries_of(folder: str) -> Iterator[PurePath]:
    if not os.path.isdir(folder):
        return
    with writing_errors(folder):
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for entry in entries:
        yield PurePath(entry.name)
        if entry.is_dir(follow_symlinks=False):
            yield from (entry.name / inner for inner in _entries_of(entry.path))
