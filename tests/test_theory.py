import numpy as np
import pytest
from scipy import optimize

from edcli.evaluation.truth import TruthMeter
from edcli.models.scores import Choice
from edcli.solver.losses import LOSSES
from edcli.theory import Assumptions, bounds_for, custom_profile, lower_hull, profile_of
from tests.references import LOSS_FORMULAS
from tests.support import SAMPLES, says

REFERENCE = [
    (
        "logistic --rho 0.001 --variance 10.6875",
        "tail",
        {"regret_bound": 0.4405434057, "exponent": 3.0, "K1": 4.405434057, "K2": 0.2224391303},
    ),
    ("logistic --rho 0.001 --variance 10.6875", "spread", {"regret_bound": 0.0818662378, "M": 3.269174208}),
    (
        "logistic --rho 2 --variance 10.6875",
        "tail",
        {"regret_bound": 9.779513042, "exponent": 3.0, "K1": 4.405434057, "K2": 0.2224391303},
    ),
    ("logistic --rho 2 --variance 10.6875", "spread", {"regret_bound": 6.132396016, "M": 3.269174208}),
    (
        "squared --rho 0.01 --variance 1",
        "tail",
        {"regret_bound": 0.3419951893, "exponent": 3.0, "K1": 1.587401052, "K2": 0.1360827635},
    ),
    ("squared --rho 0.01 --variance 1", "spread", {"regret_bound": 0.105124922, "M": 1.0}),
    (
        "exponential --rho 0.01 --tail 3 5",
        "tail",
        {"regret_bound": 0.668740305, "exponent": 4.0, "K1": 2.114742527, "K2": 0.06732608406},
    ),
    ("exponential --rho 0.01 --tail 3 5", "spread", {"regret_bound": 0.2367140895, "M": 2.56496392}),
    (
        "modified-huber --rho 1.5 --tail 1.5 2",
        "tail",
        {"regret_bound": 4.302920456, "exponent": 2.5, "K1": 3.031433133, "K2": 0.4343068187},
    ),
    ("modified-huber --rho 1.5 --tail 1.5 2", "spread", {"regret_bound": 3.525933128, "M": 4.762203156}),
    (
        "logistic --rho 0.01 --subgaussian 1 0.125",
        "subgaussian",
        {"regret_bound": 0.6332933948, "exponent": 2.0, "K1": 6.332933948, "K2": 0.6266570687},
    ),
    ("logistic --rho 0.01 --subgaussian 1 0.125", "spread", {"regret_bound": 0.2341262267, "M": 2.506628275}),
    (
        "squared-hinge --rho 1 --subgaussian 2 2",
        "subgaussian",
        {"regret_bound": 3.253314137, "exponent": 2.0, "K1": 3.166466974, "K2": 0.6266570687},
    ),
    ("squared-hinge --rho 1 --subgaussian 2 2", "spread", {"regret_bound": 1.726097116, "M": 1.253314137}),
    (
        "logistic --rho 0.001 --variance 10.6875 --noise 0.5 2",
        "low-noise-tail",
        {"regret_bound": 0.5848076607, "exponent": 2.0, "K1": 18.49324201, "K2": 2.375},
    ),
    (
        "squared --rho 2 --subgaussian 1 0.125 --noise 0.5 0.5",
        "low-noise-subgaussian",
        {"regret_bound": 7.412190044, "exponent": 1.5, "K1": 4.649789406, "K2": 1.570796327},
    ),
    (
        "exponential --rho 0.001 --variance 10.6875 --noise 1 2",
        "low-noise-tail",
        {"regret_bound": 0.342, "exponent": 1.0, "K1": 342.0, "K2": None},
    ),
    (
        "squared --rho 0.01 --variance 0.01 --noise 1 2",
        "low-noise-tail",
        {"regret_bound": 0.02244331911, "exponent": 1.0, "K1": 2.244331911, "K2": None},
    ),
    ("logistic --variance 1 --noise-mass 0.25 3", "low-noise-tail", {"c_D": 3.223709795}),
    ("logistic --variance 1 --margin 0.4", "low-noise-tail", {"c_D": 2.5}),
    ("hinge --rho 0.01 --mean-stake 1.362", "mean-stake", {"regret_bound": 0.01}),
    ("hinge --rho 0.01 --mean-stake 1.362", "linear", {"regret_bound": 0.01}),
    ("sigmoid --rho 0.01 --mean-stake 1.362", "mean-stake", {"regret_bound": 0.02}),
    ("sigmoid --rho 0.01 --mean-stake 1.362", "linear", {"regret_bound": 0.02}),
    ("squared --rho 0.01 --mean-stake 1.362", "mean-stake", {"regret_bound": 0.1167047557}),
    ("logistic --rho 0.1 --mean-stake 1.362", "mean-stake", {"regret_bound": 0.5154270529}),
    ("exponential --rho 0.1 --mean-stake 1.362", "mean-stake", {"regret_bound": 0.512249939}),
    ("logistic --rho 2 --mean-stake 1.362", "mean-stake", {"regret_bound": 1.362}),
]
TYPED = {
    "hinge": "max(0, 1 - {m})",
    "squared-hinge": "max(0, 1 - {m}) ** 2",
    "squared": "(1 - {m}) ** 2",
    "logistic": "log(1 + exp(-{m}))",
    "exponential": "exp(-{m})",
    "modified-huber": "({m} >= -1) * max(0, 1 - {m}) ** 2 - ({m} < -1) * 4 * {m}",
    "sigmoid": "1 / (1 + exp({m}))",
}


def bound(cli, flags, code=0):
    return cli("bound", "--loss", *flags.replace("--rho", "--surrogate-regret").split(), "--json", code=code)


@pytest.mark.parametrize(("flags", "name", "expected"), REFERENCE)
def test_reference_values(cli, flags, name, expected):
    (found,) = (each for each in bound(cli, flags).json["bounds"] if each["name"] == name)
    for key, value in expected.items():
        assert (found["constants"] | found)[key] == (value and pytest.approx(value, rel=1e-6))


@pytest.mark.parametrize("name", LOSSES)
def test_the_best_conditional_risk_against_brute_force(name):
    for eta in (0.5, 0.55, 0.8, 0.99):
        risk = lambda t: eta * LOSS_FORMULAS[name](t) + (1 - eta) * LOSS_FORMULAS[name](-t)  # noqa: B023, E731
        best = optimize.minimize_scalar(risk, bounds=(0, 40 if name == "sigmoid" else 6), options={"xatol": 1e-10})
        assert LOSSES[name].best_risk(np.array([2 * eta - 1]))[0] == pytest.approx(best.fun, abs=1e-7)


@pytest.mark.parametrize("name", LOSSES)
def test_no_bound_is_violated_on_random_finite_distributions(name):
    rng, loss, checked = np.random.default_rng(0), LOSSES[name], set()
    grid = np.linspace(-12, 12, 2_401)[:, None]
    if_positive, if_negative = LOSS_FORMULAS[name](grid), LOSS_FORMULAS[name](-grid)
    for _ in range(300):
        cells, scale = rng.integers(1, 5), 10 ** rng.uniform(-1, 1.5)
        mass, probability = rng.dirichlet(np.ones(cells)), rng.dirichlet(np.full(3, 0.5), cells)
        gains = rng.normal(size=(cells, 3)) * scale
        gain, stake = (probability * gains).sum(axis=1), (probability * np.abs(gains)).sum(axis=1)
        # Nearly the best scores, with some just on the wrong side, come closest to the bounds.
        risks = (stake + gain) / 2 * if_positive + (stake - gain) / 2 * if_negative
        score = np.where(
            rng.random(cells) < 0.5, grid[risks.argmin(axis=0), 0], -np.sign(gain) * 10 ** rng.uniform(-9, 0.5)
        )
        regret = mass @ (np.abs(gain) * ((score > 0) != (gain > 0)))
        risk = (probability * np.abs(gains) * LOSS_FORMULAS[name](np.sign(gains) * score[:, None])).sum(axis=1)
        rho = max(0, mass @ (risk - stake * loss.best_risk(np.minimum(np.abs(gain) / stake, 1))))
        strays, alpha, beta = np.abs(gains - gain[:, None]), rng.uniform(0.1, 0.9), rng.uniform(1.2, 4)
        near = max(mass[np.abs(gain) <= t].sum() / t ** (alpha / (1 - alpha)) for t in np.abs(gain))
        assumptions = Assumptions(
            variance=(probability * strays**2).sum(axis=1).max(),
            tail=(beta, (probability * strays**beta).sum(axis=1).max()),
            range=(gains.min(), gains.max()),
            noise_mass=(alpha, near),
            margin=np.abs(gain).min(),
            mean_stake=mass @ stake,
        )
        meter = TruthMeter(loss)
        meter.add(gain[None], stake, mass, Choice(score[None], gain[None]), score[None] > 0)
        truth = meter.result()
        assert (truth.regret, truth.surrogate_regret) == pytest.approx((regret, rho), abs=1e-9)
        for each, value in [
            *((name, bound.regret) for name, bound in truth.bounds.items()),
            *((each.name, each.at(rho)) for each in bounds_for(profile_of(loss), assumptions)),
        ]:
            assert regret <= value * (1 + 1e-6) + 1e-9, each
            checked.add(each)
    assert len(checked) == (3 if loss.s == 1 else 7)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("theta", [0.05, 0.6])
def test_linear_and_mean_stake_are_attained(name, theta):
    """One x, a gain of ±3, and a score of 0, which is the wrong decision."""
    meter = TruthMeter(LOSSES[name])
    meter.add(np.array([[3 * theta]]), np.array([3.0]), np.ones(1), Choice(*np.zeros((2, 1, 1))), np.array([[False]]))
    found = {name: bound.regret for name, bound in meter.result().bounds.items()}
    for each in ["exact", "mean-stake", *["linear"] * (LOSSES[name].s == 1)]:
        assert found[each] == pytest.approx(3 * theta)


def test_the_hull_against_brute_force():
    rng = np.random.default_rng(1)
    for _ in range(50):
        x, y = rng.integers(1, 9, (2, 12)).astype(float)
        points = [(0.0, 0.0), *((each, y[x >= each].min()) for each in x)]
        for at in np.linspace(0.1, x.max(), 7):
            chords = [b + (d - b) * (at - a) / (c - a) for a, b in points for c, d in points if a <= at <= c and a < c]
            assert np.interp(at, *lower_hull(x, y)) == pytest.approx(min(chords))


def test_target_regret_inverts_every_bound(cli):
    flags = "logistic --variance 2 --sigma 1 --noise 0.5 2 --mean-stake 30"
    for target in (0.01, 20):
        result = bound(cli, f"{flags} --target-regret {target}").json
        assert len(result["bounds"]) == 6
        assert result["best"] == max(result["bounds"], key=lambda each: each["surrogate_regret"])["name"]
        for index, each in enumerate(result["bounds"]):
            back = bound(cli, f"{flags} --rho {each['surrogate_regret']}").json["bounds"][index]
            assert back["regret_bound"] == pytest.approx(target)


def test_the_tightest_and_the_vacuous_are_marked(cli):
    lines = cli(
        "bound", "--loss", "logistic", "--surrogate-regret", "0.1", "--variance", "50", "--mean-stake", "1.4"
    ).out.splitlines()
    assert any(line.startswith("tail") and line.endswith("vacuous") for line in lines)
    assert any(line.startswith("mean-stake") and line.endswith("tightest") for line in lines)
    assert "--variance" in cli("bound", "--loss", "logistic").out
    assert [each["loss"] for each in cli("bound", "--json").json["losses"]] == list(LOSS_FORMULAS)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tail 1 2", "--tail ... BETA"),
        ("--noise 0 1", "--noise ... numbers above 0"),
        ("--noise 1.5 1", "--noise ... at most 1"),
        ("--noise-mass 1 1", "--noise-mass ... below 1"),
        ("--variance -1", "--variance ... above 0"),
        ("--sigma nan", "--sigma ... finite"),
        ("--range 2 1", "--range ... LO"),
        ("--margin 0", "--margin ... above 0"),
        ("--rho -1", "--surrogate-regret ... 0 or more"),
        ("--rho nan", "--surrogate-regret ... finite"),
        ("--target-regret inf", "--target-regret ... finite"),
        ("--subgaussian 1 0", "--subgaussian ... above 0"),
        ("--rho 1 --target-regret 1", "--surrogate-regret and --target-regret"),
        ("--loss-pos t", "--loss-pos and --loss-neg"),
        ("--data x", "--data ... --model"),
        ("--tail 1e6 1e300 --noise 0.5 1e300", "too large"),
        ("--sigma 1e-200", "too small"),
    ],
)
def test_parameters_out_of_range(cli, flags, words):
    assert says(bound(cli, f"logistic {flags}", code=2).error, words)


@pytest.mark.parametrize("name", LOSSES)
def test_built_in_losses_typed_in_give_their_constants(cli, name):
    flags = ["--surrogate-regret", "0.01", "--mean-stake", "1.3", "--variance", "2", "--json"]
    typed = cli(
        "bound", "--loss-pos", TYPED[name].format(m="t"), "--loss-neg", TYPED[name].format(m="(-t)"), *flags
    ).json
    known = cli("bound", "--loss", name, *flags).json
    for key in ("s", "c", "convex", "strictly_convex", "lipschitz", "nemitski_order", "calibrated"):
        assert typed[key] == (known[key] and pytest.approx(known[key], rel=1e-5)), key
    for each, exact in zip(typed["bounds"], known["bounds"], strict=True):
        assert exact["regret_bound"] * (1 - 1e-5) <= each["regret_bound"] <= exact["regret_bound"] * 1.01


@pytest.mark.parametrize("weight", ["3", "1.02", "0.5"])
def test_class_weights_break_calibration(cli, weight):
    result = cli("bound", "--loss-pos", f"{weight} * log(1 + exp(-t))", "--loss-neg", "log(1 + exp(t))", "--json").json
    assert (result["calibrated"], result["s"], result["bounds"]) == (False, None, [])


def test_other_losses(cli):
    uneven = custom_profile("max(0, 1 - t)", "0.5 * max(0, 1 + 2 * t)")  # H is θ above ½, and θ/2 below.
    assert (uneven.s, uneven.c) == (1, pytest.approx(1))
    zero_one = custom_profile("t <= 0", "t > 0")
    assert (zero_one.s, zero_one.c, zero_one.shape.convex, zero_one.shape.lipschitz) == (1, 0.5, False, None)
    assert not custom_profile("max(0, -t)", "max(0, t)").calibrated
    for text, words in (("1 - t", "at least 0"), ("log(t)", "at least 0"), ("x", "score t")):
        assert words in cli("bound", "--loss-pos", text, "--loss-neg", "1", code=2).error


def test_inputs_from_a_model_and_data_are_marked(cli, donor_model, plug_in_model):
    data = SAMPLES / "donors_held_out.csv"
    result = cli(
        "bound", "--model", donor_model, "--data", data, "--variance", "99", "--surrogate-regret", "0.01", "--json"
    ).json
    inputs = {each["flag"]: each for each in result["inputs"]}
    assert [each["origin"] for each in inputs.values()] == ["given", "measured", "assumed", "assumed"]
    amount = cli("predict", donor_model, data).frame["amount"]
    assert inputs["--mean-stake"]["values"] == pytest.approx([(amount - 0.32).abs().mean()])
    assert result["loss"] == "logistic" and "guarantee" not in cli("bound", "--model", donor_model, "--data", data).out
    assert "no surrogate" in cli("bound", "--model", plug_in_model).out
    without_loss = cli("bound", "--model", plug_in_model, "--json").json
    assert (without_loss["loss"], without_loss["bounds"]) == (None, [])
