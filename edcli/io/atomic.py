"""The temporary files and folders of this process. A signal ends it from another thread, which has to find them."""

import io
import os
import re
import select
import shutil
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePath
from typing import Any

from edcli.errors import DataError, Stopped, no_temporary_room

_paths: set[str] = set()
# While it is held, a signal waits. Otherwise a folder that it had half removed might be put in place.
undisturbed = threading.Lock()


def discard_unfinished() -> None:
    with undisturbed:
        for path in list(_paths):
            _discard(path)


def path_beside(target: str) -> str:
    """A new name, from which a file or a folder can be renamed to the target."""
    return os.path.join(os.path.dirname(target), f".edcli-{os.urandom(8).hex()}.tmp")


@contextmanager
def scratch_folder() -> Iterator[str]:
    """For a library that needs one. It goes when the block ends, or a signal ends the run."""
    import tempfile

    try:
        folder = tempfile.mkdtemp(prefix="edcli-")
    except OSError as error:
        raise no_temporary_room(error) from None
    with unfinished(folder):
        yield folder


@contextmanager
def unfinished(path: str) -> Iterator[str]:
    """Whatever is at the path is removed when the block ends."""
    try:
        _paths.add(path)
        yield path
    finally:
        _discard(path)


def _discard(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)
    _paths.discard(path)


# Files that appear whole or not at all.


_SIGPIPE = 13
_STANDARD_DESCRIPTORS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(?P<number>\d{1,6})")


class Output:
    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self._name = descriptor, name

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with writing_errors(self._name):
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:  # A pipe that is set not to block is full.
                    select.select([], [self._descriptor], [])


class OutputFile(io.RawIOBase):
    """An output as libraries take it. They would garble a failure to write, so it waits for the end of `with`."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._failure: BaseException | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._failure:
            try:
                self._output.write(data)
            except (DataError, Stopped) as failure:
                self._failure = failure
        return len(data)

    def __exit__(self, *_: object) -> None:
        if self._failure:
            raise self._failure


def descriptor_of(path: str) -> int | None:
    """The open descriptor that an output's path stands for, if any."""
    match = _DESCRIPTOR_PATH.fullmatch(path)
    return int(match["number"]) if match else _STANDARD_DESCRIPTORS.get(path)


def is_stdout(path: str | None) -> bool:
    return path is not None and descriptor_of(path) == 1


def is_device_or_pipe(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def open_output(path: str) -> Iterator[Output]:
    if (descriptor := descriptor_of(path)) is not None:
        yield Output(descriptor, "standard output" if descriptor == 1 else path)
    elif is_device_or_pipe(path):
        with writing_errors(path):
            file = open(path, "wb", buffering=0)  # noqa: SIM115
        with file:
            yield Output(file.fileno(), path)
    else:
        with _replacing(path) as output:
            yield output


@contextmanager
def _replacing(path: str) -> Iterator[Output]:
    """Write beside the file, and rename over it only if the block ends well."""
    target = os.path.realpath(path)
    with unfinished(path_beside(target)) as temporary:
        with new_file(temporary, path) as output:
            copy_access(target, temporary)
            yield output
        with writing_errors(path):
            os.replace(temporary, target)


@contextmanager
def new_file(path: str, name: str) -> Iterator[Output]:
    """It is on the disk once the block has ended well. Messages call it by `name`."""
    with writing_errors(name), undisturbed:
        file = open(path, "xb", buffering=0)  # noqa: SIM115
    with file:
        yield Output(file.fileno(), name)
        with writing_errors(name):
            os.fsync(file.fileno())
            file.close()


def copy_access(old: str, new: str) -> None:
    """The group, the owner and the permissions, each as far as we are allowed to set it."""
    with suppress(OSError):
        status = os.stat(old)
        if hasattr(os, "chown"):
            for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
                with suppress(OSError):
                    os.chown(new, owner, group)
        os.chmod(new, stat.S_IMODE(status.st_mode))


@contextmanager
def writing_errors(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise Stopped(_SIGPIPE) from None
    except OSError as error:
        raise DataError(f"{name}: cannot write it: {error.strerror}.") from None


# A folder that appears whole or not at all.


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
