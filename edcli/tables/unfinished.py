"""The temporary files and folders of this process. A signal ends it from another thread, which has to find them."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edcli.errors import no_temporary_room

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
