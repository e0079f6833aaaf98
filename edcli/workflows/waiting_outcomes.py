"""The outcomes of the rows that wait. In an experiment, no row's gains are known until all have been read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import Prices
from edcli.costs.menu import Menu
from edcli.dataset.observations import Observations
from edcli.dataset.outcomes import Outcomes, Recorded
from edcli.dataset.store import StoreBuilder
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array, row_spans
from edcli.numerics.kept_blocks import KeptBlocks
from edcli.numerics.shelf import Shelf
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.workflows.experiment_checks import Design


@dataclass(frozen=True, eq=False)
class PricedOutcomes:
    outcomes: Outcomes
    prices: tuple[Prices, ...]  # For each action, at the costs in force.


@dataclass(frozen=True, eq=False)
class RowKinds:
    """What an experiment's forecasts need beside the features. The arrays have shape (rows,)."""

    fingerprint: Array
    group: Array | None
    time: Array | None


class WaitingOutcomes:
    def __init__(self, model: FittedModel, menu: Menu, shelf: Shelf, has_scenarios: bool) -> None:
        self._model, self._menu, self._needs_prices = model, menu, has_scenarios or menu.treatment is not None
        self._outcomes, self._prices = ShelvedBlocks[Outcomes](shelf), ShelvedBlocks[tuple[Prices, ...]](shelf)
        self._seen, self._features = KeptBlocks[Observations](), StoreBuilder(len(model.features))
        self._kinds = KeptBlocks[RowKinds]()
        self._sizes: list[int] = []

    def add(self, recorded: Recorded, prices: tuple[Prices, ...], matrix: Array, kinds: RowKinds) -> None:
        if self._needs_prices:
            self._prices.add(prices)
        if isinstance(recorded, Outcomes):
            self._outcomes.add(recorded)
            return
        self._seen.add(recorded)
        self._features.add(matrix)
        self._kinds.add(kinds)
        self._sizes.append(len(recorded))

    def __iter__(self) -> Iterator[Outcomes]:
        return iter(self._outcomes)

    def with_prices(self) -> Iterator[PricedOutcomes]:
        return map(PricedOutcomes, self._outcomes, self._prices)

    def settle(self, table_name: str, has_copies: bool, log: Log) -> Design | None:
        """Call it before going through the outcomes. An experiment's forecasts are learned from these rows alone."""
        if not self._seen:
            return None
        # These load SciPy, which only an experiment should wait for.
        from edcli.training.folds import FoldRules
        from edcli.training.shared_work import SharedWork
        from edcli.workflows.experiment import Experiment, estimate_gains

        kept_prices = [KeptBlocks[Prices]() for _ in self._menu.costs]
        for block in self._prices:
            for kept, prices in zip(kept_prices, block, strict=True):
                kept.add(prices)
        kinds = self._kinds.drain()
        experiment = Experiment(
            name=table_name,
            menu=self._menu,
            store=self._features.finish(self._model.features),
            seen=self._seen.drain(),
            prices=[kept.drain() for kept in kept_prices],
            time=kinds.time,
            group=kinds.group,
        )
        rules = FoldRules()
        if kinds.group is not None:
            rules = FoldRules(np.unique(kinds.group, return_inverse=True)[1])
        elif has_copies:
            rules = FoldRules(kinds.fingerprint, groups_are_copies=True)
        gains, design, _ = estimate_gains(experiment, self._model.settings, rules, SharedWork(), log)
        for span in row_spans(self._sizes):
            self._outcomes.add(gains.outcomes.take(np.arange(span.start, span.stop)))
        return design
