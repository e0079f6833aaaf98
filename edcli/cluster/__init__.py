"""Reading and scoring a table's files on the workers of a Dask cluster."""
