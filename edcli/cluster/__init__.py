"""The same scans and the same solver, on the workers of a Dask cluster."""
