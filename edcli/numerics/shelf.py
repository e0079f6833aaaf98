"""Arrays kept in a temporary file, for data larger than memory."""

import mmap
import tempfile
import weakref
from collections.abc import Callable

import numpy as np

from edcli.errors import no_temporary_room
from edcli.numerics.arrays import Array


class Shelf:
    """The file has no name, so even SIGKILL leaves nothing behind."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise no_temporary_room(error) from None
        weakref.finalize(self, self._file.raw.close)
        self._end = 0

    def put(self, array: Array) -> Callable[[], Array]:
        """Store an array, and return the function that reads it back."""
        if not array.size:
            return lambda: array
        offset, size, shape, dtype = self._end, array.nbytes, array.shape, array.dtype
        try:
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise no_temporary_room(error) from None
        self._end += size + -size % mmap.ALLOCATIONGRANULARITY

        def read() -> Array:
            # A map for each read goes away with its array, so the pages never add up in our memory.
            pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
            return np.frombuffer(pages, dtype).reshape(shape)

        return read
