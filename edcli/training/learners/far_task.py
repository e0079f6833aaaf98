"""A task on all the rows of a table, where these lie on a cluster and only a sample is at hand."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from edcli.dataset.features import Feature
from edcli.dataset.store import FeatureStore
from edcli.numerics.arrays import Array
from edcli.numerics.design import DesignBlock
from edcli.numerics.piece_sets import Pieces


class FarTask(Protocol):
    def sample(self, size: int, features: tuple[Feature, ...]) -> tuple[FeatureStore, Array]:
        """The `fixed_sample` of its rows that have a sampling weight, and those weights."""

    def expanded(self, expand: Callable[[Array], DesignBlock]) -> AbstractContextManager[Callable[[], Pieces]]:
        """Within this block the design is there, and each call gives its pieces afresh."""
