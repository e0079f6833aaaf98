"""Objects as bytes, between a client and its workers. They trust each other, as all parts of a Dask cluster do."""

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np

from edcli.log import Log
from edcli.numerics.arrays import is_constant


def to_bytes(value: object) -> bytes:
    data = io.BytesIO()
    _Sender(data, pickle.HIGHEST_PROTOCOL).dump(value)
    return data.getvalue()


def from_bytes(data: bytes, log: Log) -> Any:
    """Whatever spoke to the sender's log now speaks to this one."""
    return _Receiver(data, log).load()


class _Sender(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> str | None:
        return "log" if isinstance(value, Log) else None

    def reducer_override(self, value: object) -> Any:
        # NumPy would write such a view out in full.
        if isinstance(value, np.ndarray) and is_constant(value) and value.shape[-1] > 1:
            return np.broadcast_to, (value[..., :1].copy(), value.shape)
        return super().reducer_override(value)


class _Receiver(pickle.Unpickler):
    def __init__(self, data: bytes, log: Log) -> None:
        super().__init__(io.BytesIO(data))
        self._log = log

    def persistent_load(self, _: object) -> Log:
        return self._log
