"""The scripts on a page of the docs."""

import itertools
import re

# A text block right after a script shows some lines of what it prints.
_SCRIPT_AND_OUTPUT = r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"


def scripts(page):
    """Each with its language and the lines shown. Python blocks in a row share a process, as in a notebook."""
    found = re.findall(_SCRIPT_AND_OUTPUT, page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    for language, run in itertools.groupby(found, key=lambda block: block[0]):
        _, codes, outputs = zip(*run, strict=True)
        if language == "python":
            codes, outputs = ["".join(codes)], ["".join(outputs)]
        yield from ((language, code, shown) for code, shown in zip(codes, outputs, strict=True))
