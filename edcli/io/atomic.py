"""Output files and folders that appear whole or not at all.

Each is written under a temporary name beside its target, and then renamed. Streams and devices are written directly.
A signal ends the process from another thread, so all temporary paths are listed here for that thread to remove.
"""

import codecs
import io
import os
import re
import select
import shutil
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import PurePath
from typing import Any, TextIO

from edcli.errors import DataError, Stopped, no_temporary_room

_SIGPIPE = 13
_STANDARD_DESCRIPTORS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(?P<number>\d{1,6})")

_temporary_paths: set[str] = set()
# While it is held, a signal waits. Otherwise a folder that the signal had half removed might be put in place.
_signal_lock = threading.Lock()


class Output:
    """An open output. A failure to write raises one of edcli's own errors, which calls the output by `name`."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self._name = descriptor, name
        self._console, self._decoder = _windows_console(descriptor), codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with _writing_errors(self._name):
            if self._console:
                self._console.write(self._decoder.decode(data))
                self._console.flush()
                return
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:  # A pipe that is set not to block is full.
                    select.select([], [self._descriptor], [])


def _windows_console(descriptor: int) -> TextIO | None:
    """Return the descriptor's stream if it is a Windows console, which would show bytes in its own code page."""
    stream = {1: sys.stdout, 2: sys.stderr}.get(descriptor)
    # NUL passes for a terminal too, but only a console has UTF-8 by default.
    is_console = sys.platform == "win32" and stream and stream.isatty() and stream.encoding.lower() == "utf-8"
    return stream if is_console else None


class OutputFile(io.RawIOBase):
    """An `Output` as a file for a library. A library would garble a write error, so `with` raises it at the end."""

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


@contextmanager
def open_output(path: str) -> Iterator[Output]:
    """Open a stream, a device or a file for writing. A file appears only if the block ends without an error."""
    if (descriptor := descriptor_of(path)) is not None:
        yield Output(descriptor, "standard output" if descriptor == 1 else path)
    elif is_device_or_pipe(path):
        with _writing_errors(path):
            file = open(path, "wb", buffering=0)  # noqa: SIM115
        with file:
            yield Output(file.fileno(), path)
    else:
        with _replacing(path) as output:
            yield output


def descriptor_of(path: str) -> int | None:
    """Return the open descriptor that an output's path stands for, if there is one."""
    match = _DESCRIPTOR_PATH.fullmatch(path)
    return int(match["number"]) if match else _STANDARD_DESCRIPTORS.get(path)


def is_stdout(path: str | None) -> bool:
    return path is not None and descriptor_of(path) == 1


def is_device_or_pipe(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def names_a_folder(path: str) -> bool:
    return path.endswith(("/", os.sep))


@contextmanager
def _replacing(path: str) -> Iterator[Output]:
    """Write beside the file, and rename over it only if the block ends without an error."""
    target = os.path.realpath(path)
    with _removed_afterwards(_path_beside(target)) as temporary:
        with _new_file(temporary, target, path) as output:
            yield output
        with _writing_errors(path):
            os.replace(temporary, target)


@contextmanager
def _new_file(path: str, target: str, name: str) -> Iterator[Output]:
    """Create a file with the permissions of `target`, and sync it when the block ends. Messages call it by `name`."""
    with _writing_errors(name), _signal_lock:
        file = open(path, "xb", buffering=0)  # noqa: SIM115
    with file:
        _copy_access(target, path)
        yield Output(file.fileno(), name)
        with _writing_errors(name):
            os.fsync(file.fileno())
            file.close()


def _copy_access(old: str, new: str) -> None:
    """Copy the group, the owner and the permissions, as far as this process is allowed to set them."""
    with suppress(OSError):
        status = os.stat(old)
        if hasattr(os, "chown"):
            for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
                with suppress(OSError):
                    os.chown(new, owner, group)
        os.chmod(new, stat.S_IMODE(status.st_mode))


@contextmanager
def _writing_errors(name: str) -> Iterator[None]:
    """Turn a failure to write into a message, and a closed pipe into a silent stop."""
    try:
        yield
    except BrokenPipeError:
        raise Stopped(_SIGPIPE) from None
    except OSError as error:
        raise DataError(f"{name}: cannot write it: {error.strerror}.") from None


# Folders


class OutputFolder:
    """A folder that is being written at `temporary`. `path` is as it was typed, and `target` is where that leads."""

    def __init__(self, path: str, target: str, temporary: str) -> None:
        self.path, self._target, self._temporary = path, target, temporary
        self._kinds: dict[PurePath, str] = {}  # For each entry that is planned, "file" or "folder".

    def plan(self, names: Sequence[str]) -> None:
        """Declare all the files that the folder will hold, and make their subfolders."""
        subfolders = {parent for name in names for parent in PurePath(name).parents[:-1]}
        self._kinds = dict.fromkeys(subfolders, "folder") | dict.fromkeys(map(PurePath, names), "file")
        self.check_nothing_would_be_lost()
        with _writing_errors(self.path), _signal_lock:
            for subfolder in sorted(subfolders):
                os.mkdir(os.path.join(self._temporary, subfolder))
                _copy_access(os.path.join(self._target, subfolder), os.path.join(self._temporary, subfolder))

    def open(self, name: str) -> AbstractContextManager[Output]:
        """Open one of the planned files."""
        temporary, target = os.path.join(self._temporary, name), os.path.join(self._target, name)
        return _new_file(temporary, target, os.path.join(self.path, name))

    def check_nothing_would_be_lost(self) -> None:
        """Refuse an old folder that holds anything that the new one will not, since it is replaced whole."""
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
    """Write beside the folder, and replace it only if the block ends without an error."""
    target = os.path.realpath(path)
    with _removed_afterwards(_path_beside(target)) as temporary, ExitStack() as leftovers:
        with _writing_errors(path):
            os.mkdir(temporary)
        _copy_access(target, temporary)
        folder = OutputFolder(path, target, temporary)
        yield folder
        folder.check_nothing_would_be_lost()
        with _writing_errors(path), _signal_lock:
            leftovers.enter_context(_removed_afterwards(_put_in_place(temporary, target)))


def _put_in_place(new: str, target: str) -> str:
    """Rename the new folder to the target, and return the path to which any old folder was moved."""
    os.stat(new)  # A signal may have removed it.
    aside = _path_beside(target)
    try:
        if os.path.exists(target):
            os.rename(target, aside)
        os.rename(new, target)
    except BaseException:
        if os.path.exists(aside) and not os.path.exists(target):
            with _writing_errors(f"{target}, whose old files are now in {aside}"):
                os.rename(aside, target)
        raise
    return aside


def _entries_of(folder: str) -> Iterator[tuple[PurePath, str]]:
    """Yield the relative path of everything under a folder, with its kind: "file", "folder" or "link"."""
    if not os.path.isdir(folder):
        return
    with _writing_errors(folder):
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for entry in entries:
        kind = "link" if entry.is_symlink() else "folder" if entry.is_dir() else "file"
        yield PurePath(entry.name), kind
        if kind == "folder":
            yield from ((entry.name / inner, inner_kind) for inner, inner_kind in _entries_of(entry.path))


# Temporary paths


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Make a temporary folder for a library that needs one. It is removed when the block or the run ends."""
    import tempfile

    try:
        folder = tempfile.mkdtemp(prefix="edcli-")
    except OSError as error:
        raise no_temporary_room(error) from None
    with _removed_afterwards(folder):
        yield folder


def discard_unfinished() -> None:
    """Remove every temporary file and folder of this process. Call it when a signal ends the run."""
    with _signal_lock:
        for path in list(_temporary_paths):
            _discard(path)


def _path_beside(target: str) -> str:
    """Return an unused path from which a file or a folder can be renamed to the target."""
    return os.path.join(os.path.dirname(target), f".edcli-{os.urandom(8).hex()}.tmp")


@contextmanager
def _removed_afterwards(path: str) -> Iterator[str]:
    """Remove whatever is at the path when the block ends, or when a signal ends the run."""
    try:
        _temporary_paths.add(path)
        yield path
    finally:
        _discard(path)


def _discard(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)
    _temporary_paths.discard(path)
