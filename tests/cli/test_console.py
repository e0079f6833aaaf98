import contextlib
import io
import pty

from edcli.cli import console
from edcli.io.atomic import open_output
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


class Screen(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def test_a_windows_console_gets_text_and_a_pipe_gets_bytes(capfdbinary, monkeypatch):
    out, err = Screen(), Screen()
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        with open_output("-") as output:
            output.write("Łódź\n".encode())
        patch.setattr("sys.stdout", out)
        patch.setattr("sys.stderr", err)
        console.say("Zürich")
        with open_output("-") as output:
            for byte in "5 €".encode():
                output.write(bytes([byte]))
    assert (out.getvalue(), err.getvalue()) == ("5 €", "Zürich\n")
    assert capfdbinary.readouterr() == ("Łódź\n".encode(), b"")
