import contextlib
import pty

from edcli.cli import console
from tests.support import QUICK


def test_progress_shows_on_a_terminal_only(cli, donors, monkeypatch):
    monkeypatch.setattr(console, "PATIENCE_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b" not in cli("fit", donors, "--gamma", "0.32", *QUICK).err
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stream)
        cli("fit", donors, "--gamma", "0.32", *QUICK)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):  # It fails once all is read.
        while more := reader.read(4_096):
            shown += more
    assert b"Summing up" in shown
