import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_on_a_page_run(page, tmp_path):
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    scripts = [["bash", "-euo", "pipefail", "-c", "".join(blocks(page, "sh"))]]
    for script in scripts + [[sys.executable, "-c", code] for code in blocks(page, "python")]:
        result = subprocess.run(script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr


def test_the_reference_is_up_to_date():
    made = subprocess.run([sys.executable, ROOT / "docs" / "make_reference.py"], capture_output=True, text=True).stdout
    assert made.split() == (ROOT / "docs" / "cli.md").read_text().split(), "Run `make docs`."


def test_every_flag_has_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").glob("test_*.py"))
    flags = set(re.findall(r"^  (?:-\w, )?(--[a-z-]+)", (ROOT / "docs" / "cli.md").read_text(), re.MULTILINE))
    built_in = {"--output", "--install-completion", "--show-completion"}
    assert len(flags) > 60 and {flag for flag in flags - built_in if not re.search(rf"{flag}(?![\w-])", tests)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
