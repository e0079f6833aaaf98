import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

from edcli.report.document import Grid, Heading, Section
from edcli.report.terminal import render
from tests.support import QUICK, saved, simulated

ODD = "<b>a</b>[/x]:smile:"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture
def odd(cli):
    frame = simulated("donors", 1_500).rename({"channel": ODD}).with_columns(pl.col(ODD).replace("mail", "\x1b[31m<i>"))
    return saved(frame)


def test_users_text_stays_text(cli, odd):
    fitted = cli("fit", odd, "--gamma", "0.32", "--loss", "logistic", "--report", "fit.html")
    evaluated = cli("evaluate", "data.model.json", odd, "--by", ODD, "--report", "evaluate.html")
    for text in (fitted.out, evaluated.out, cli("explain", "data.model.json").out):
        assert ODD in text and "\x1b" not in text
    assert ODD in [feature["name"] for feature in cli("explain", "data.model.json", "--json").json["features"]]
    for name in ("fit.html", "evaluate.html"):
        page = Path(name).read_text()
        assert html.escape(ODD) in page and "<b>" not in page and "<i>" not in page
        assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)"', page))
        assert (
            page.index("<h1")
            < page.index("<img")
            < page.index("regret table")
            < page.index("duality gap")
            < page.index("Columns left out")
        )


def test_the_short_answer_has_the_figures_of_the_json(cli, donor_model):
    command = "evaluate", donor_model, saved(simulated("donors", 3_000, seed=9)), "--baseline", "today:gifts > 3"
    short, document = cli(*command).out, cli(*command, "--json")
    today = document.policy("today")
    figures = [f"{each:,.2f}" for each in (today["profit"], today["lead"], *today["lead_interval"])]
    assert re.search(rf"^today +{today['acted']:,} +{' +(to )?'.join(figures)} ", short, re.MULTILINE)
    assert len(short.splitlines()) <= 30 and short.count("\npolicy ") == 1 and "decile" not in short
    assert "Gains by decile" in cli(*command, "--details").out
    assert cli(*command, "--details", "--json").json == document.json


def test_fit_prints_about_thirty_lines_and_details_change_no_model(cli, donors):
    command = "fit", donors, "--gamma", "0.32", "--loss", "logistic", "-o"
    assert len(cli(*command, "short.json").out.splitlines()) <= 32
    assert "duality gap" in cli(*command, "long.json", "--details").out
    assert Path("short.json").read_bytes() == Path("long.json").read_bytes()


def test_the_first_page_advises_only_what_the_figures_show(cli, donors, blank_plots):
    def first_page(rows, *flags, code=0):
        result = cli("evaluate", "live/m.json", rows, *flags, "--report", "r.html", "--json", code=code)
        return result, html.unescape(Path("r.html").read_text().partition("<main>")[2].partition("<details")[0])

    Path("live").mkdir()
    cli("fit", donors, "--gamma", "0.32", *QUICK, "-o", "live/m.json")
    fresh = saved(simulated("donors", 20_000, seed=9))
    result, page = first_page(fresh)
    assert "Use the model." in page and f"acts on {result.policy()['acted']:,} of 20,000 rows" in page
    assert page.count("<table") == 1
    _, page = first_page(fresh, "--against", Path("live/m.json").resolve())
    assert "no clear case" in page and "not clearly ahead of 'live/m.json'" in page and str(Path.cwd()) not in page
    _, page = first_page(donors)
    assert "Use the model." not in page and "more than luck" not in page
    assert page.index("Warning") < page.index("<table")
    assert "fails a test" in first_page(fresh, "--min-lead", "1e6", code=4)[1]
    days = simulated("donors", 20_000, seed=9).with_columns(day=pl.int_range(20_000) // 4_000)
    ended = saved(days.with_columns(pl.col("amount") * (pl.col("day") < 4)), "days.csv")
    assert "lost money in 1 period" in first_page(ended, "--time", "day")[1]

    no_gifts = saved(days.with_columns(pl.col("amount") / 100), "small.csv")
    _, page = first_page(no_gifts)
    assert "Do not use the model: it clearly earns less than 'act on none'." in page
    assert "not clearly ahead" not in page and "more than luck" not in page

    cli("predict", "live/m.json", saved(simulated("donors", 20_000, seed=9), "list.csv"), "-o", "sent.csv")
    log = saved(pl.read_csv("sent.csv").with_columns(pl.col("amount") * pl.col("decision")), "log.csv")
    assert "Use the model." in first_page(log)[1]
    _, page = first_page(log, "--baseline", "today:gifts >= 2")
    assert "Use the model." not in page and 'class="good"' not in page and "'today' cannot be known" in page


def test_a_report_without_validation_says_so(cli, odd):
    assert cli("fit", odd, "--gamma", "0.32", *QUICK, "--report", "r.html", "--json").json["policies"] == []
    assert "Nothing was validated" in Path("r.html").read_text()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_report_in_a_browser(cli, odd, tmp_path):
    cli("fit", odd, "--gamma", "0.32", "--learner", "linear", "--report", "r.html")
    # A frame has an exact width, which a headless window does not.
    frames = "".join(f'<iframe src="r.html" width="{width}" height="800"></iframe>' for width in (375, 1_200))
    Path("probe.html").write_text(
        f"""<body onload="document.body.textContent = [...document.querySelectorAll('iframe')].map(frame => {{
        const page = frame.contentDocument, root = page.documentElement;
        page.querySelectorAll('details').forEach(part => part.open = true);
        return [
            [...page.images].filter(image => image.naturalWidth).length + ' plots',
            root.scrollWidth > root.clientWidth ? 'overflows' : 'fits',
            page.body.innerText].join(' | ')}}).join(' NEXT FRAME ')">{frames}</body>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    narrow, wide = html.unescape(dumped.partition('">')[2]).split(" NEXT FRAME ")
    for shown in (narrow, wide):
        assert "4 plots | fits | The model" in shown and ODD in shown and "Leaderboard" in shown


@pytest.mark.parametrize("is_terminal", [True, False])
def test_no_figure_is_cut_short(monkeypatch, is_terminal):
    monkeypatch.setenv("COLUMNS", "40")
    figures = [f"{digit * 111_111_111_111_111_111:,}" for digit in range(1, 8)]
    grid = Grid(
        [Heading("policy", "name"), *(Heading(text, may_start_table=text == "d") for text in "abcdefg")],
        [["model", *figures]],
    )
    text = render([Section("", [grid])], is_terminal, "ascii").decode()
    assert all(figure in text for figure in figures) and ("\x1b" in text) == is_terminal


def test_a_long_name_folds_to_fit_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    grid = Grid([Heading("policy", "name"), Heading("profit")], [["a long rule " * 9, "40,709,783 to 44,344,953"]])
    text = re.sub(r"\x1b\[[0-9;]*m", "", render([Section("", [grid])], True, "ascii").decode())
    assert max(map(len, text.splitlines())) <= 80 and "40,709,783 to 44,344,953" in text
