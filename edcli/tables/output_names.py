"""What the output of each input file is called, in a folder of outputs."""

import re
from collections.abc import Sequence

from edcli.errors import UsageError
from edcli.tables.origin import Origin
from edcli.tables.paths import DataPath

_ENDINGS = re.compile(
    r"(?P<text>\.(?:csv|tsv|psv|tab|txt|dat))?(?:\.(?:parquet|parq|pq|xlsx))?(?P<packing>\.(?:gz|zip|zst|xz|bz2))?$",
    re.IGNORECASE,
)


def output_names(files: Sequence[DataPath], first_origin: Origin) -> list[str]:
    """The outputs are one table, so all take the format of the first file, and an ending that says so."""
    ending = _ending_like(files[0].name, first_origin)
    names = [_ENDINGS.sub("", file.name) + ending for file in files]
    first_files: dict[str, DataPath] = {}
    for name, file in zip(names, files, strict=True):
        # On many disks, letter case does not tell names apart.
        if (first := first_files.setdefault(name.casefold(), file)) is not file:
            raise UsageError(
                f"{first.path} and {file.path} would both be written to {name}. "
                "Rename one, name their folders in their place, or write one file with -o."
            )
    return names


def _ending_like(name: str, origin: Origin) -> str:
    if origin.is_sheet:
        return ".xlsx"
    if not origin.is_text:
        return ".parquet"
    endings = _ENDINGS.search(name)
    assert endings, "Every part of it may be empty."
    is_gzip = (endings["packing"] or "").lower() == ".gz"
    return (endings["text"] or ".csv") + (".gz" if is_gzip else "")
