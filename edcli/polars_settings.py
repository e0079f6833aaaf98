"""What Polars can be told only through the environment. The command line and a cluster's workers both set it."""

# Without this, Polars gives up on a Parquet file with a time zone such as +05:30.
POLARS_VARIABLES = {"POLARS_IGNORE_TIMEZONE_PARSE_ERROR": "1"}
