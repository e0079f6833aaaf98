"""Files that appear whole or not at all."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edcli.errors import DataError, Stopped

_SIGPIPE = 13
_STANDARD_DESCRIPTORS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(?P<number>\d{1,6})")

# The temporary files of this process. A signal ends it from another thread, which has to find them.
_unfinished: set[str] = set()


def discard_unfinished() -> None:
    for path in list(_unfinished):
        with suppress(OSError):
            os.unlink(path)


class Output:
    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self._name = descriptor, name

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with _writing_errors(self._name):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]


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
        with _writing_errors(path):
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
    temporary = os.path.join(os.path.dirname(target), f".edcli-{os.urandom(8).hex()}.tmp")
    try:
        _unfinished.add(temporary)
        with _writing_errors(path):
            file = open(temporary, "xb", buffering=0)  # noqa: SIM115
        with file:
            with suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield Output(file.fileno(), path)
            with _writing_errors(path):
                os.fsync(file.fileno())
                file.close()
                os.replace(temporary, target)
    finally:
        with suppress(OSError):
            os.unlink(temporary)
        _unfinished.discard(temporary)


@contextmanager
def _writing_errors(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise Stopped(_SIGPIPE) from None
    except OSError as error:
        raise DataError(f"{name}: cannot write it: {error.strerror}.") from None
