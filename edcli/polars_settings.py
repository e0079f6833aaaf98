"""What Polars can be told only through the environment. The command line and a cluster's workers both set it."""

# Without these, Polars gives up on a Parquet file with a time zone such as +05:30, or with an INTERVAL.
POLARS_VARIABLES = {"POLARS_IGNORE_TIMEZONE_PARSE_ERROR": "1", "POLARS_IMPORT_INTERVAL_AS_STRUCT": "1"}
