import random

import numpy as np
import pytest

from edcli import EdcliError
from edcli.costs.expression import parse

NUMBERS = {"a": np.array([2.0, -3.0, np.nan]), "b": np.array([4.0, 0.0, 1.0]), "odd `name": np.ones(3)}
TEXTS = ["ca", "NY", ""]


def value(text):
    found = parse(text).evaluate(
        lambda name: NUMBERS.get(name, np.ones(3)), lambda _, rule: np.array([rule(text) for text in TEXTS], object)
    )
    return np.broadcast_to(found, 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.75 * b", [3, 0, 0.75]),
        ("max(0.5 * b, 1, -2)", [2, 1, 1]),
        ("-2 ** 2 + 2 ** -1 + 2 ** 3 ** 2", [508.5] * 3),
        ("8 / 4 / 2 - 1 - 1", [-1] * 3),
        ("sqrt(b) + log(exp(1)) + abs(-1)", [4, 2, 3]),
        ("a > 0", [1, 0, np.nan]),
        ("a > 0 or b == 1", [1, 0, 1]),
        ("a > 0 AND b > 3", [1, 0, 0]),
        ("not a > 0", [0, 1, np.nan]),
        ("0 < b < 4", [0, 0, 1]),
        ("state == 'CA'", [1, 0, 0]),
        ('2 * ("ny " != state)', [2, 0, 2]),
        ("`odd ``name` + 1e-1", [1.1] * 3),
        ("state in ('ny', 'TX')", [0, 1, 0]),
        ("state NOT IN ('ca', '') and b < 1", [0, 1, 0]),
        ("a + 1 in (3, 2 * b)", [1, 0, np.nan]),
        ("not b in (4)", [0, 1, 1]),
        ("in in (1, 2)", [1] * 3),
        ("12.5% * b + (1.1% == 0.011)", [1.5, 1, 1.125]),
        # Python's own grammar would refuse these.
        ("2 * not b", [0, 2, 0]),
        ("007 + class", [8] * 3),
        ("b = 4", [1, 0, 0]),
    ],
)
def test_values_worked_by_hand(text, expected):
    assert value(text) == pytest.approx(np.array(expected, float), nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a +",
        "a in 1",
        "a in ()",
        "a in [1]",
        "a % 2",
        "(" * 30 + "a" + " in (1, 2, 3))" * 30,
        "(a",
        "a b",
        "a.b",
        "a[0]",
        "open('x')",
        "__import__('os')",
        "lambda: 1",
        "2 ^ 3",
        "0,32",
        "nan",
        "1e999",
        "'x'",
        "'x' + 1",
        "a < 'x'",
        "min(a)",
        "abs(a, b)",
        "(" * 200 + "1" + ")" * 200,
        "-" * 200 + "1",
        "1+" * 200 + "1",
        "1" * 5_000,
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(EdcliError) as caught:
        parse(text, "--gamma")
    assert caught.value.exit_code == 2 and str(caught.value).startswith("--gamma")


def test_arithmetic_agrees_with_python():
    rng = random.Random(0)

    def draw(depth):
        if depth == 0:
            number = rng.randint(1, 9)
            return str(number), float(number)
        (left, x), (right, y) = draw(depth - 1), draw(rng.randrange(depth))
        return rng.choice(
            [
                (f"({left} + {right})", x + y),
                (f"({left} - {right})", x - y),
                (f"{left} * {right}", x * y),
                (f"min({left}, -{right})", min(x, -y)),
            ]
        )

    for _ in range(300):
        text, expected = draw(4)
        assert parse(text).constant == pytest.approx(expected)


def test_random_text_gives_a_value_or_a_clear_error():
    rng = random.Random(1)
    tokens = [*"ab()+-*/,<>`'\" 1.e=!é\n", "**", "min(", "log(", " and ", " not ", "==", "'ca'", "9e99", "state"]
    parsed = 0
    for _ in range(20_000):
        try:
            assert value("".join(rng.choices(tokens, k=rng.randint(1, 7)))).dtype == np.float64
            parsed += 1
        except EdcliError:
            pass
    assert parsed > 500


def test_a_column_that_is_used_twice_is_renamed_once():
    assert parse("1 < a < 5 or b in (1, 2)").renamed("long {}".format) == "1 < `long a` < 5 or `long b` in (1, 2)"
