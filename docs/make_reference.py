"""Prints the command reference, from each command's --help."""

import os

from edcli.cli.main import run
from edcli.options import COMMANDS

os.environ["COLUMNS"] = "80"
print("# Command reference\n\n`make docs` writes this page from `--help`.")
for words in [[], *([command] for command in COMMANDS)]:
    print(f"\n## {' '.join(['edcli', *words])}\n\n```text")
    run([*words, "--help"])
    print("```")
