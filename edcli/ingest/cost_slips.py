"""Costs that can be worked with, but were hardly meant so."""

from edcli.costs.menu import Menu
from edcli.ingest.named_costs import NamedCosts, texts_for
from edcli.log import Log
from edcli.spelling import nearest_spelling
from edcli.words import quoted

_ACTING_FLAGS = ("--gamma", "--tp-cost", "--fp-cost")


def warn_of_likely_slips(menu: Menu, named: NamedCosts, log: Log) -> None:
    if len(menu) > 1 and menu.prices_acting:
        _warn_of_free_actions(menu, named, log)
    idle = menu.first.as_matrix()
    control_has_one_price = idle.fn == idle.tn and menu.first.is_known(idle.fn)
    if menu.treatment and menu.spend_depends_on_event and control_has_one_price:
        log.warn(
            "The label changes what an action's rows cost, but not what the control's do, so an action is credited "
            "with outcomes that would have come anyway. Price the control's too, with --fn-cost and --tn-cost."
        )


def _warn_of_free_actions(menu: Menu, named: NamedCosts, log: Log) -> None:
    """A name that is mistyped in one flag makes an action of its own."""
    flags = "--gamma" if menu.first.gamma else "--fp-cost or --tp-cost"
    for action in menu.names.actions:
        if texts_for(action, named).keys().isdisjoint(_ACTING_FLAGS):
            others = [] if menu.treatment else [other for other in menu.names.actions if other != action]
            near = nearest_spelling(action, others)
            advice = f"Did you mean {quoted(near)}?" if near else "If that is so, give it a cost of 0."
            log.warn(f"No {flags} prices {quoted(action)}, so it costs nothing. {advice}")
