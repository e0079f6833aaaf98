"""From a pipe that trickles, rows come out before the next ones go in, and all ends as it would from a file."""

import contextlib
import itertools
import os
import random
import select
import subprocess
from types import SimpleNamespace

import pytest

from edcli.io import files
from edcli.io.sources import Pause, utf8_chunks
from tests.support import EDCLI, QUICK, linear_frame, saved, says, some_of

# No limit on speed: it only ends a test whose rows never come.
PATIENCE = 60


def next_lines(stream, count):
    received = b""
    while received.count(b"\n") < count:
        assert select.select([stream], [], [], PATIENCE)[0]
        received += (piece := os.read(stream.fileno(), 1 << 16))
        assert piece
    return received


@pytest.mark.parametrize(("end", "flags"), [(b"\n", []), (b"\r\n", ["--reasons", "2", "--threads", "1"])])
def test_each_row_is_answered_before_the_next_is_sent(cli, donor_model, donors, end, flags):
    header, *rows = (line + end for line in donors.read_bytes().replace(b"north", "nörth".encode()).splitlines()[:61])
    command = ["predict", donor_model, "--keep", "donor_id", *flags]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*EDCLI, *command], bufsize=0, **pipes) as run, contextlib.closing(run.stdin):
        received = b""
        for sent, lines in [(header + rows[0], 2), (rows[1], 1), (b"".join(rows[2:59]) + rows[59][:5], 57)]:
            run.stdin.write(sent)
            received += next_lines(run.stdout, lines)
        run.stdin.write(rows[59][5:])
        received += next_lines(run.stdout, 1)
    assert run.returncode == 0
    assert received == cli(*command, saved(header + b"".join(rows))).out.encode()


def german(text):
    return text.replace(",", ";").replace(".", ",")


def with_shifted_first_row(text):
    """It has a cell too many, and its last is blank."""
    header, first, others = text.split("\n", 2)
    return f"{header}\n{first},\n{others}"


FORMS = {
    "clean": lambda text: text,
    "titles": lambda text: "Donors of 2025\nExported on Monday, 5 May\n\n" + text,
    "titles like a table": lambda text: "Report,Donors\nYear,2025\nregion,all\n" + text,
    "padded titles": lambda text: "Donors" + "," * text.partition("\n")[0].count(",") + "\n" + text,
    "footer": lambda text: text + "\nTotal" + "," * text.partition("\n")[0].count(",") + "99999\n",
    "quoted": lambda text: text.replace("north", '"north"').replace("D0", 'D"0'),
    "line breaks in cells": lambda text: text.replace("north", '"north\n"'),
    "mark and returns": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "a shifted first row": with_shifted_first_row,
    "separators at the ends": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "german": german,
    "blank lines": lambda text: text.replace("\n", "\n\n"),
}


@pytest.mark.parametrize("form", some_of(FORMS, one_in=2))
@pytest.mark.parametrize("pauses", ["after each line", "anywhere"])
def test_pauses_change_no_row(cli, monkeypatch, donor_model, donors, form, pauses):
    content = FORMS[form]("".join(donors.read_text().splitlines(keepends=True)[:40])).encode()
    command = ["predict", donor_model, saved(content), "--keep", "donor_id", "--rejects", "rejects.csv"]
    expected, rng = cli(*command), random.Random(form)

    def trickling(_stream, name, _encoding, log):
        cuts = [0, *sorted(rng.sample(range(3, len(content)), 60)), None]
        anywhere = (content[start:end] for start, end in itertools.pairwise(cuts))
        pieces = anywhere if pauses == "anywhere" else content.splitlines(keepends=True)
        reads = itertools.chain.from_iterable((piece, Pause()) for piece in pieces)
        return utf8_chunks(SimpleNamespace(read=lambda _: next(reads, b"")), name, "utf-8", log)

    monkeypatch.setattr(files, "utf8_chunks", trickling)
    assert cli(*command).out == expected.out


def test_before_a_pause_an_unused_column_settles_no_decimal_mark(cli, monkeypatch):
    cli("fit", saved(linear_frame(features=2)), *QUICK)
    early, late = b"version;x0;x1\n2.1;5.000;4.900\n", b"2.1;5000,5;0,25\n"
    assert cli("predict", "data.model.json", saved(early + late), "--keep", "x0").out.count("\n") == 3
    monkeypatch.setattr(files, "utf8_chunks", lambda *_: iter([early, Pause(), late]))
    result = cli("predict", "data.model.json", "data.csv", code=3)
    assert result.out == "" and says(result.error, "line 2 ... '5.000' ... --decimal")
