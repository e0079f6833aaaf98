import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.doc_scripts import scripts
from tests.support import ROOT, SAMPLES, Result

pytestmark = pytest.mark.in_full
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def steps_of(script):
    """Each line on its own, unless some may depend on the shell's state. Then the script is one step."""
    lines = script.replace("\\\n", " ").splitlines()
    return lines if all(line.startswith(("edcli ", "cut ", "awk ", "printf ")) for line in lines) else [script]


def is_plain_command(step):
    """Whether it is one edcli command that needs no shell."""
    return step.startswith("edcli ") and not set(re.sub(r"'[^']*'", "", step)) & set("|<>;&$*\n")


@pytest.mark.parametrize("page", [page for page in PAGES if any(scripts(page))], ids=lambda page: page.name)
def test_the_commands_on_a_page_run(cli, page):
    Path("sample_data").symlink_to(SAMPLES)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(*command):
        result = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return Result(0, result.stdout, result.stderr)

    for language, script, shown in scripts(page):
        if language == "python":
            results = [run(sys.executable, "-c", script)]
        else:
            results = [
                cli(*shlex.split(step)[1:]) if is_plain_command(step) else run("bash", "-euo", "pipefail", "-c", step)
                for step in steps_of(script)
            ]
        warned = {line for result in results for line in result.err.splitlines() if "Warning" in line}
        assert warned <= set(shown.splitlines())
        printed = {line for result in results for line in (result.out + result.err).splitlines()}
        assert [line for line in shown.splitlines() if line not in {*printed, "", "..."}] == []


def test_the_reference_is_up_to_date():
    made = subprocess.run([sys.executable, ROOT / "docs" / "make_reference.py"], capture_output=True, text=True).stdout
    assert made.split() == (ROOT / "docs" / "cli.md").read_text().split(), "Run `make docs`."


def test_the_files_that_the_docs_name_exist():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    names = set(re.findall(r"`([\w/]+\.py)`", text))
    assert len(names) > 20
    assert [name for name in names if not any((folder / name).exists() for folder in (ROOT, ROOT / "edcli"))] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_the_manual_lists_every_page():
    contents = (ROOT / "docs" / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES if f"({page.name})" not in contents and page.name != "README.md"] == []
