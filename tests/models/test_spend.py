import numpy as np
import polars as pl
import pytest

from edcli.arrays import logistic
from edcli.costs.spec import outlays
from edcli.models.spend import ProbabilityBounds
from tests.support import expected_spend, saved, says, some_of

LENDING = ["--label", "bad", "--fp-cost", "margin", "--fn-cost", "0.75 * line"]


def applicants(rows, seed):
    """Most columns are noise. With them comes what refusing each applicant truly costs."""
    rng = np.random.default_rng(seed)
    x, line = rng.normal(size=(10, rows)), rng.lognormal(8, 0.9, rows).round()
    probability, margin = logistic(x[0] - 1), 0.15 * line + 40
    frame = pl.DataFrame(x.T).with_columns(line=line, margin=margin, bad=rng.random(rows) < probability)
    return frame, (1 - probability) * margin


@pytest.mark.parametrize(
    "flags", some_of(["--loss hinge", "--learner boost --method two-stage", "--learner linear", "--cv 0"], one_in=2)
)
def test_a_budget_caps_the_true_outlay_of_a_model_of_few_rows(cli, flags):
    new, spend = applicants(4_000, 99)
    shares = []
    for seed in range(4):
        cli("fit", saved(applicants(500, seed)[0]), *LENDING, *flags.split())
        result = cli("predict", "data.model.json", saved(new, "new.csv"), "--budget", "10000")
        shares.append(result.frame["decision"].to_numpy() @ spend / 10_000)
    assert 0.45 < np.mean(shares) < 1 and max(shares) < 1.3


def test_a_regression_cannot_tell_such_an_outlay(cli):
    cli("fit", saved(applicants(500, 0)[0]), *LENDING, "--method", "regression", "--learner", "linear")
    assert says(cli("predict", "data.model.json", "data.csv", "--budget", "9", code=2).error, "--budget ... two-stage")


def test_income_is_not_set_against_a_budget(cli):
    cli(
        "fit", saved(applicants(1_000, 0)[0]), "--label", "bad", "--tp-cost=-19", "--fp-cost", "1", "--loss", "logistic"
    )
    result = cli("predict", "data.model.json", "data.csv", "--budget", "100")
    assert result.frame["decision"].sum() == expected_spend(result) == 100
    judged = cli("evaluate", "data.model.json", "data.csv", "--budget", "100", "--json")
    assert judged.policy()["spend"] == judged.policy("random")["acted"] == 100
    assert np.array(outlays(np.array([-19, 3, -1, 5]), np.array([1, -2, -2, 0]))).tolist() == [
        [1, 3, 0, 5],
        [1, 3, 0, 0],
    ]


@pytest.mark.parametrize("rows", [1, 30, 500, 100_000])
def test_the_bounds_follow_what_happened_and_close_in_with_more_rows(rows):
    rng = np.random.default_rng(0)
    predicted = rng.random(rows)
    bounds = ProbabilityBounds.learned(predicted, rng.random(rows) < 0.25 + predicted / 2, np.ones(rows))
    bounds.check()
    truth = 0.25 + bounds.predicted / 2
    assert rows < 500 or np.mean((bounds.low < truth) & (truth < bounds.high)) > 0.5
    assert np.median(bounds.high - bounds.low) < 8 / rows**0.5
