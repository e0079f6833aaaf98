"""Cron's conditions, in real processes."""

import gc
import gzip
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edcli.io.cells import Cells
from tests.frozen import FORMAT_1
from tests.support import EDCLI, QUICK, ROOT, SAMPLES, process, saved, simulated

COMMAND = shlex.join(EDCLI)
HELD_OUT = SAMPLES / "donors_held_out.csv"
OLD = b"the old file"


@pytest.fixture(scope="module")
def many(folder):
    simulated("donors", 120_000, 1).write_csv(folder / "many.csv")
    return folder / "many.csv"


@pytest.fixture(autouse=True)
def old_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(OLD, "out")


def shell(line):
    return subprocess.run(["bash", "-c", line], capture_output=True, timeout=120)


def untouched():
    return Path("out").read_bytes() == OLD and not list(Path().glob(".edcli*"))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_leaves_the_old_file(donor_model, many, number, code):
    command = [*EDCLI, "predict", donor_model, "-o", "out"]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        run.stdin.write(many.read_bytes())
        run.stdin.flush()
        while not any(path.stat().st_size for path in Path().glob(".edcli*")):
            assert run.poll() is None
            time.sleep(0.02)
        run.send_signal(number)
        assert run.wait(60) == code and run.stderr.read() == b""
    assert Path("out").read_bytes() == OLD and (number == signal.SIGKILL or untouched())


def test_a_full_disk_leaves_the_old_file(donor_model, donors):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, 2_000))

    for command in (["predict", donor_model, donors], ["fit", donors, "--gamma", "0.32", *QUICK]):
        result = process(*command, "-o", "out", "--quiet", preexec_fn=small_disk)
        assert result.returncode == 3 and result.stderr.startswith(b"Error: out: cannot write") and untouched()
    assert shell(f"{COMMAND} explain {donor_model} > /dev/full").returncode == 3


def test_a_bad_last_row_leaves_the_old_file(donor_model, many):
    result = process("predict", donor_model, "-o", "out", input=many.read_bytes() + b"1,2")
    assert result.returncode == 3 and b"standard input, line 120002" in result.stderr and untouched()


def test_two_runs_never_mix(cli, donor_model, plug_in_model, many):
    models = (donor_model, plug_in_model)
    runs = [subprocess.Popen([*EDCLI, "predict", model, many, "-o", "out", "--quiet"]) for model in models]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert Path("out").read_bytes() in [cli("predict", model, many).out.encode() for model in models]


def test_permissions_links_and_standard_output(donor_model, donors):
    Path("out").chmod(0o600)
    Path("link").symlink_to("out")
    run = f"{COMMAND} predict {donor_model} {donors} -o"
    assert shell(f"umask 027; {run} new && {run} link && echo first > log && {run} /dev/stdout >> log").returncode == 0
    assert [Path(name).stat().st_mode & 0o777 for name in ("new", "out")] == [0o640, 0o600]
    assert Path("link").is_symlink() and Path("log").read_bytes() == b"first\n" + Path("out").read_bytes()


def test_an_input_is_never_overwritten(cli, donor_model, donors):
    data = saved(donors.read_bytes())
    os.link(data, "same.csv")
    for flags in (
        ["-o", "./data.csv"],
        ["-o", "same.csv"],
        ["-o", donor_model],
        ["--rejects", data],
        ["-o", "x", "--rejects", "x"],
    ):
        assert "overwrite" in cli("predict", donor_model, data, *flags, code=2).error
    assert "overwrite" in cli("fit", data, "--report", data, code=2).error
    assert shell(f"{COMMAND} predict {donor_model} -o data.csv < data.csv").returncode == 2
    assert Path(data).read_bytes() == donors.read_bytes()
    assert "folder" in cli("fit", data, "-o", "missing/m.json", code=3).error


def test_head_is_silent(donor_model, many):
    for command in (f"predict {donor_model} {many}", "simulate ring --rows 200000"):
        result = shell(f"{COMMAND} {command} | head -n 2; exit ${{PIPESTATUS[0]}}")
        assert (result.returncode, result.stderr, result.stdout.count(b"\n")) == (141, b"", 2)


def test_pipes_gzip_and_process_substitution(cli, donor_model, donors):
    expected, run = cli("predict", donor_model, donors).out.encode(), f"{COMMAND} predict {donor_model}"
    for line in (f"gzip -c {donors} | {run}", f"{run} <(cat {donors})", f"{run} - < {donors}"):
        assert shell(line).stdout == expected
    assert (
        shell(f"{COMMAND} fit <(cat {donors}) --gamma 0.32 {shlex.join(QUICK)} && test -f model.json").returncode == 0
    )


def test_a_bare_environment(tmp_path):
    data = saved(
        (SAMPLES / "donors.csv").read_text().replace("region", "région").replace("north", "北"), tmp_path / "d.csv"
    )
    Path("locked").mkdir(0o555)
    bare = {
        "env": {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(ROOT)},
        "cwd": "locked",
        "stdin": subprocess.DEVNULL,
    }
    model = tmp_path / "m.json"
    for command in (
        [
            "fit",
            data,
            "--gamma",
            "0.32",
            "--loss",
            "logistic",
            "--cv",
            "2",
            "-o",
            model,
            "--report",
            tmp_path / "r.html",
        ],
        ["explain", model],
        ["predict", model, data, "--top", "5"],
    ):
        result = process(*command, "--quiet", **bare)
        assert (result.returncode, result.stderr) == (0, b"") and b"\x1b" not in result.stdout
    assert "北".encode() in result.stdout and not list(Path("locked").iterdir())


def test_a_path_is_only_a_local_file(cli, donor_model, donors):
    saved(donors.read_bytes(), "d1.csv")
    for path in ("d[1].csv", "*.csv", f"file://{donors}"):
        assert "cannot read" in cli("predict", donor_model, path, code=3).error


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat(plug_in_model, many):
    header, body = many.read_bytes().split(b"\n", 1)
    packed = gzip.compress(body, 1)
    command = [*EDCLI, "predict", plug_in_model, "--quiet"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as run:

        def peak_after(copies):
            run.stdin.write(packed * copies)
            return int(Path(f"/proc/{run.pid}/status").read_text().split("VmHWM:")[1].split()[0])

        run.stdin.write(gzip.compress(header + b"\n"))
        early, late = peak_after(3), peak_after(10)
    assert run.returncode == 0 and late < 1.25 * early


def test_no_block_of_rows_waits_for_the_garbage_collector(cli, donors, plug_in_model):
    data = saved(donors.read_text() + "1,old,,,,,,,,0\n")
    gc.collect()
    gc.disable()
    try:
        for command in (["fit", "--gamma", "0.32", *QUICK], ["predict", plug_in_model], ["evaluate", plug_in_model]):
            cli(*command, data, "--rejects", "rejects.csv")
            assert not any(type(thing) is Cells for thing in gc.get_objects())
    finally:
        gc.enable()


def test_heavy_libraries_load_only_when_needed(donor_model, donors):
    def loaded(*arguments):
        lines = process(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode().splitlines()
        return {line.split("|")[-1].strip() for line in lines}

    assert not {"polars", "numpy"} & loaded("fit", "--help")
    scoring = loaded("predict", donor_model, donors)
    assert (
        "polars" in scoring and not {"sklearn", "lightgbm", "scipy", "matplotlib", "jinja2", "rich", "dask"} & scoring
    )
    assert "numba" not in scoring | loaded("predict", FORMAT_1 / "loans-average.json", FORMAT_1 / "loans.csv")
    judging = loaded("evaluate", donor_model, donors)
    assert "polars" in judging and not {"sklearn", "lightgbm", "scipy", "matplotlib", "jinja2", "dask"} & judging
    boosting = loaded("fit", donors, "--gamma", "0.32", "--learner", "boost", "--loss", "hinge", "--cv", "2")
    assert "lightgbm" in boosting and "sklearn.base" not in boosting


def test_version_and_completion():
    assert process("--version").stdout.startswith(b"edcli 0.")
    asked = {"_EDCLI_COMPLETE": "complete_bash", "COMP_WORDS": "edcli pre", "COMP_CWORD": "1"}
    assert process(env=os.environ | asked).stdout.strip() == b"predict"


def test_a_fit_that_cannot_print_replaces_nothing(donors):
    with open("/dev/full", "w") as full:
        command = [*EDCLI, "fit", donors, "--gamma", "0.32", *QUICK, "-o", "out", "--report", "page"]
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode == 3
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out": "the old file"}


def test_the_files_that_a_failed_gate_still_writes(cli, donor_model, donors):
    data = saved(donors.read_text() + "short,row\n")
    for command, written in (
        (["fit", data, "--gamma", "0.32", *QUICK, "-o", "new", "--report", "page"], {"bad"}),
        (["predict", donor_model, data, "-o", "new"], {"bad"}),
        (["evaluate", donor_model, data, "--report", "page"], {"bad", "page"}),
    ):
        Path("bad").unlink(missing_ok=True)
        cli(*command, "--rejects", "bad", "--strict", code=4)
        assert {path.name for path in Path().iterdir()} == {"out", data, *written}


def test_a_fit_into_a_closed_pipe_says_that_it_saved_nothing(donors):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*EDCLI, "fit", donors, "--gamma", "0.32", *QUICK, "-o", "out"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (
        result.returncode == 141 and b"out is not saved" in result.stderr and Path("out").read_text() == "the old file"
    )


def test_pipes_that_do_not_block(donor_model, donors):
    (child_in, feed), (drain, child_out) = os.pipe(), os.pipe()
    for descriptor in (child_in, child_out):
        os.set_blocking(descriptor, False)
    with subprocess.Popen([*EDCLI, "predict", donor_model, "--quiet"], stdin=child_in, stdout=child_out) as run:
        os.close(child_in)
        os.close(child_out)
        with open(feed, "wb") as rows, open(drain, "rb") as scored:
            for part in (donors.read_bytes()[:-500], donors.read_bytes()[-500:]):
                rows.write(part)
                rows.flush()
                time.sleep(0.3)  # So it finds its input empty, and then its output full.
            rows.close()
            time.sleep(1)
            assert scored.read().count(b"\n") == 2_001
    assert run.returncode == 0


def test_a_report_ignores_the_users_plot_settings_and_leaves_no_folder(tmp_path, donor_model):
    def page(**settings):
        env = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)} | settings
        result = process("evaluate", donor_model, HELD_OUT, "--report", "r.html", "--quiet", env=env)
        assert (result.returncode, result.stderr) == (0, b"")
        return Path("r.html").read_bytes()

    plain = page()
    saved("text.usetex: True\nlines.linewidth: 9\nno.such.key: 1\n", "matplotlibrc")
    assert page(MPLBACKEND="module://no_such_backend") == plain
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]
