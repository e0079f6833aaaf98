"""Files that appear whole or not at all."""

import io
import os
import re
import select
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from edcli.errors import DataError, Stopped
from edcli.tables.unfinished import path_beside, undisturbed, unfinished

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
