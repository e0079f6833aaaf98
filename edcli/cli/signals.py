"""Stopping at once on Ctrl-C or SIGTERM, with no half-written file left."""

import os
import signal
import threading
from typing import NoReturn

from edcli.errors import Stopped
from edcli.tables.unfinished import discard_unfinished


def watch() -> None:
    """Python runs handlers only between bytecodes, which a quiet pipe can put off for ever. So a thread acts too."""
    for name in ("SIGTERM", "SIGHUP"):
        # A signal that nohup ignores stays ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise)
    if os.name == "posix":
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        threading.Thread(target=_wait, args=(woken,), daemon=True).start()


def _raise(number: int, _: object) -> NoReturn:
    raise Stopped(number)


def _wait(woken: int) -> NoReturn:
    number = os.read(woken, 1)[0]
    try:
        discard_unfinished()
        if os.isatty(2):
            os.write(2, b"\r\x1b[K\x1b[?25h")  # Wipe the progress bar, and show the cursor again.
    finally:
        os._exit(128 + number)
