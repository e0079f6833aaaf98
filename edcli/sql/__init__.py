"""Writing a model as one SELECT.

A `Sql` is an expression that is built with Python's operators, and SQLGlot quotes it and spells it for each `Engine`.
A `Query` lays the expressions out in steps, so that each is worked out once for a row.
"""

from edcli.sql.engines import ENGINES
from edcli.sql.expressions import (
    LARGEST_EXPONENT,
    Sql,
    all_of,
    any_of,
    call,
    case,
    clipped,
    greatest,
    integer,
    least,
    null,
    number,
    text,
    where,
)
from edcli.sql.query import Levels, Query, StatedMissing

__all__ = [
    "ENGINES",
    "LARGEST_EXPONENT",
    "Levels",
    "Query",
    "Sql",
    "StatedMissing",
    "all_of",
    "any_of",
    "call",
    "case",
    "clipped",
    "greatest",
    "integer",
    "least",
    "null",
    "number",
    "text",
    "where",
]
