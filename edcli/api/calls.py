"""What a call says besides its result: errors and warnings in terms of keywords, and notes if they are asked for."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from edcli.api.wording import in_keywords
from edcli.errors import EdcliError, EdcliWarning
from edcli.log import Log
from edcli.words import printable


class CallLog(Log):
    def __init__(self, strict: bool = False, quiet: bool = True, renamed: Mapping[str, str] | None = None) -> None:
        """`renamed` has the keywords that the caller knows by other names."""
        super().__init__(strict)
        self._quiet, self._renamed = quiet, renamed

    def _show_note(self, text: str) -> None:
        if not self._quiet:
            print(printable(in_keywords(text, self._renamed)), file=sys.stderr)

    def _show_warning(self, text: str) -> None:
        warnings.warn(printable(in_keywords(text, self._renamed)), EdcliWarning, stacklevel=_callers_level())


@contextmanager
def errors_in_keywords(renamed: Mapping[str, str] | None = None) -> Iterator[None]:
    try:
        yield
    except EdcliError as error:
        # A new one, so that its traceback ends at the caller and does not lead through our own code.
        raise type(error)(printable(in_keywords(str(error), renamed))) from None


def _callers_level() -> int:
    """The stack level of the line that called edcli, as seen from the function that asks."""
    frame, level, outermost = inspect.currentframe(), 0, 0
    while frame:
        if str(frame.f_globals.get("__name__")).startswith("edcli."):
            outermost = level
        frame, level = frame.f_back, level + 1
    return outermost + 1
