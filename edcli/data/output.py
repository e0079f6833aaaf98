"""Files that appear whole or not at all."""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from edcli.errors import DataError, Stopped, UsageError

# A spreadsheet runs a cell that starts like this, unless it is a plain number.
FORMULA = r"^(\s*[=+\-@]|[\t\r])"
SIGNED_NUMBER = r"^\s*[-+][$€£]?[0-9.,][0-9., ]*([eE][-+]?[0-9]+)?\s*[%$€£]?\s*$"
_SIGPIPE = 13
_DESCRIPTORS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}


_unfinished: set[str] = set()


def discard_unfinished() -> None:
    for path in list(_unfinished):
        with suppress(OSError):
            os.unlink(path)


def as_text(cell: str) -> str:
    return "'" + cell if re.search(FORMULA, cell) and not re.search(SIGNED_NUMBER, cell) else cell


class Output:
    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self._name = descriptor, name

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with _writing(self._name):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise Stopped(_SIGPIPE) from None
    except OSError as error:
        raise DataError(f"{name}: cannot write it: {error.strerror}.") from None


def _descriptor(path: str) -> int | None:
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,6})", path)
    return int(match[1]) if match else _DESCRIPTORS.get(path)


def is_stdout(path: str | None) -> bool:
    return path is not None and _descriptor(path) == 1


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def open_output(path: str) -> Iterator[Output]:
    """Write beside the file, and rename over it only if the block ends well."""
    if (descriptor := _descriptor(path)) is not None:
        yield Output(descriptor, "standard output" if descriptor == 1 else path)
        return
    target = os.path.realpath(path)
    partial = None if _is_special(path) else os.path.join(os.path.dirname(target), f".edcli-{os.urandom(8).hex()}.tmp")
    try:
        if partial:
            _unfinished.add(partial)
        with _writing(path):
            file = open(partial or path, "xb" if partial else "wb", buffering=0)  # noqa: SIM115
        with file:
            if partial:
                with suppress(OSError):
                    os.chmod(partial, stat.S_IMODE(os.stat(target).st_mode))
            yield Output(file.fileno(), path)
            if partial:
                with _writing(path):
                    os.fsync(file.fileno())
                    file.close()
                    os.replace(partial, target)
    finally:
        if partial:
            with suppress(OSError):
                os.unlink(partial)
            _unfinished.discard(partial)


def check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[str]) -> None:
    """Refuse, before any long work, an output that would destroy another file of the run or cannot be written."""
    if inputs.count("-") > 1:
        raise UsageError("Only one of the model and the data can come from standard input. Name the other's file.")
    if len(shared := [flag for flag, path in outputs.items() if is_stdout(path)]) > 1:
        raise UsageError(f"{shared[-1]} needs a file of its own, since standard output is taken.")
    taken = {_identity(path, 0): "an input" for path in inputs}
    for flag, path in outputs.items():
        if path is None:
            continue
        if not path:
            raise UsageError(f"{flag} needs a file name.")
        identity = _identity(path, _descriptor(path))
        if identity is not None and identity in taken:
            name = "Standard output" if is_stdout(path) else f"{flag} {path}"
            raise UsageError(f"{name} would overwrite {taken[identity]}. Choose another file.")
        taken[identity] = f"the file of {flag}"
        folder = os.path.dirname(os.path.realpath(path))
        if os.path.isdir(path) or path.endswith(os.sep):
            raise DataError(f"{path}: cannot write it: it is a folder. Name a file with {flag}.")
        if _descriptor(path) is None and not _is_special(path):
            if not os.path.isdir(folder):
                raise DataError(f"{path}: cannot write it: its folder does not exist.")
            if not os.access(folder, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
                raise DataError(f"{path}: cannot write it: permission denied. Name another place with {flag}.")


def _identity(path: str, descriptor: int | None) -> object:
    """What two names of one regular file share. Pipes and devices have none."""
    try:
        status = os.fstat(descriptor) if descriptor is not None and (descriptor or path == "-") else os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
