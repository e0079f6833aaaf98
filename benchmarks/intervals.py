"""How often the interval for a model's lead holds the truth, over a grid of simulated populations."""

import itertools
from dataclasses import dataclass

import numpy as np

from benchmarks.measure import on_every_core
from edcli.data.outcomes import Outcomes
from edcli.evaluation.intervals import buckets_of
from edcli.evaluation.profit import Ledger

SAMPLES = 1_000
EVENT_RATES = (0.003, 0.03, 0.3)
ROWS = (500, 5_000, 50_000)
TAILS = {"light": 0.4, "heavy": 1.5}  # The standard deviation of a gift's logarithm.
DESIGNS = ("plain", "weights", 5, 20, 50, 500)  # A number is one of groups.
# The model passes over these rows, where the event is half as likely.
SKIPPED_SHARE, SKIPPED_RISK = 0.4, 0.5
GAMMA = 0.7  # For each unit of the event rate. The mean gift is 1.
KEPT_SHARE = 0.2  # Of the rows with no event, under sampling weights.


@dataclass(frozen=True)
class Population:
    event_rate: float
    rows: int
    tail: str
    design: str | int

    @property
    def true_leads(self):
        """Over each constant policy."""
        if_skipped = SKIPPED_SHARE * (SKIPPED_RISK - GAMMA)
        if_acted = (1 - SKIPPED_SHARE * SKIPPED_RISK) - (1 - SKIPPED_SHARE) * GAMMA
        return {"all": -if_skipped * self.event_rate * self.rows, "none": if_acted * self.event_rate * self.rows}

    def sample(self, rng):
        """Each row's gain, weight, decision and group."""
        acts = rng.random(self.rows) >= SKIPPED_SHARE
        acted_risk = (1 - SKIPPED_SHARE * SKIPPED_RISK) / (1 - SKIPPED_SHARE)
        probability, group = self.event_rate * np.where(acts, acted_risk, SKIPPED_RISK), None
        if isinstance(self.design, int):
            group = rng.integers(self.design, size=self.rows)
            probability *= 2 * rng.beta(2, 2, self.design)[group]
        event, spread = rng.random(self.rows) < probability, TAILS[self.tail]
        gain = np.full(self.rows, -GAMMA * self.event_rate)
        gain[event] += rng.lognormal(-(spread**2) / 2, spread, event.sum())
        if self.design != "weights":
            return gain, np.ones(self.rows), acts, group
        kept = event | (rng.random(self.rows) < KEPT_SHARE)
        return gain[kept], np.where(event[kept], 1, 1 / KEPT_SHARE), acts[kept], None


def plain_bootstrap_width(lead, unit, rng):
    """Of the percentile interval from drawing the same buckets with replacement, with no allowance for anything."""
    bucket = buckets_of(unit, 0)
    rows = np.bincount(bucket)
    totals, rows = np.bincount(bucket, lead)[rows > 0], rows[rows > 0]
    drawn = rng.integers(len(rows), size=(2_000, len(rows)))
    return np.ptp(np.quantile(totals[drawn].sum(axis=1) * rows.sum() / rows[drawn].sum(axis=1), [0.025, 0.975]))


def measure(population, samples=SAMPLES):
    """The shares of samples covered, warned about, and neither; and the mean width against a plain bootstrap's."""
    rng, covered, warned, widths = np.random.default_rng(0), [], [], []
    for number in range(samples):
        gain, weight, acts, group = population.sample(rng)
        ledger = Ledger(0)
        ledger.add(Outcomes(gain[None], weight, np.zeros(len(gain)), gain[None] > 0), {"model": acts[None]}, group)
        table = ledger.table()
        baseline = max(("none", "all"), key=lambda name: table[name].profit)
        low, high = table[baseline].lead_interval
        covered.append(low <= population.true_leads[baseline] <= high)
        warned.append(table.evidence.caveat() is not None)
        if number < 40 and population.event_rate * population.rows >= 1_000:
            lead = gain * weight * (acts - float(baseline == "all"))
            unit = np.arange(len(gain)) if group is None else group
            widths.append((high - low) / plain_bootstrap_width(lead, unit, rng))
    covered, warned = np.array(covered), np.array(warned)
    return covered.mean(), warned.mean(), (~covered & ~warned).mean(), np.mean(widths) if widths else None


def lead_coverage(_):
    populations = list(itertools.starmap(Population, itertools.product(EVENT_RATES, ROWS, TAILS, DESIGNS)))
    for population, figures in zip(populations, on_every_core(measure, populations), strict=True):
        covered, warned, silently_missed, width = figures
        design = population.design if isinstance(population.design, str) else f"{population.design} groups"
        yield (
            f"events {population.event_rate:.1%}, {population.rows:,} rows, {population.tail} tail, {design}: "
            f"covered {covered:.1%}, warned {warned:.0%}, missed with no warning {silently_missed:.1%}"
            + (f", width {width:.2f}" if width else "")
        )
