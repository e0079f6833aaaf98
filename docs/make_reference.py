"""Prints the command reference, from each command's --help."""

import os
import subprocess
import sys

from edcli.cli.main import COMMANDS

print("# Command reference\n\n`make docs` writes this page from `--help`.")
for words in [[], *([command.__name__] for command in COMMANDS)]:
    call = [sys.executable, "-m", "edcli", *words, "--help"]
    text = subprocess.run(call, check=True, capture_output=True, text=True, env=os.environ | {"COLUMNS": "80"}).stdout
    print(f"\n## {' '.join(['edcli', *words])}\n\n```text\n{text}```")
