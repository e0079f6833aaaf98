"""The same scans and the same solver, run on the workers of a Dask cluster."""
