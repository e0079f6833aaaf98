"""Reading a pipe that trickles. What has come is passed on once the reader has had to wait for a while."""

import io
import select
import time
from typing import cast

# In all, since the last pause. A writer that keeps us busy thus never causes one.
_MOST_WAITING_SECONDS = 0.25


class Pause:
    """It stands among chunks or records where no more will come for now."""


class Trickle:
    """The stream has to be that of a descriptor itself, and not of what is unpacked from it."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream
        self._waited: float | None = None  # None while nothing has come since the last pause.

    def read(self, size: int) -> bytes | Pause:
        """Fewer bytes only before a pause, or at the end."""
        pieces: list[bytes] = []
        while size and self._has_more_soon():
            if not (piece := self._stream.read1(size)):
                return b"".join(pieces)
            pieces.append(piece)
            size -= len(piece)
        if pieces:
            return b"".join(pieces)
        self._waited = None
        return Pause()

    def readline(self, size: int) -> bytes:
        """It passes the buffer by, since `select` could not see what was left in that."""
        return cast(io.RawIOBase, self._stream.raw).readline(size)

    def _has_more_soon(self) -> bool:
        if self._waited is None:  # With nothing to pass on, the wait may be as long as it takes.
            self._waited = 0.0
            return True
        if self._waited >= _MOST_WAITING_SECONDS:
            return False
        start = time.monotonic()
        is_ready = bool(select.select([self._stream], [], [], _MOST_WAITING_SECONDS - self._waited)[0])
        self._waited = self._waited + time.monotonic() - start if is_ready else _MOST_WAITING_SECONDS
        return is_ready
