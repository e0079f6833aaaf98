"""Two workers fill two cores, so the libraries' own threads would only wait. They read these on loading."""

import gc
import os

os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
gc.set_threshold(200_000)  # As the command does.
