import json
import random
from pathlib import Path

import polars as pl
import pytest

import edcli
from edcli.model import file
from edcli.model.file import checksum
from tests.support import saved

FROZEN = Path(__file__).parent / "frozen"
MODELS = sorted(FROZEN.glob("format-*/*.json"))


def rows_for(path):
    return path.parent / f"{path.stem.split('-')[0]}.csv"


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_model_opens_whole_and_decides_the_same(cli, path):
    expected = pl.read_csv(path.with_suffix(".expected.csv"))
    found = cli("predict", path, rows_for(path), "--reasons", "1").frame.select(expected.columns)
    assert found["decision"].equals(expected["decision"]) and 0 < expected["decision"].sum() < len(expected)
    assert found["reason_1"].equals(expected["reason_1"])
    assert found.drop("reason_1").to_numpy() == pytest.approx(expected.drop("reason_1").to_numpy(), rel=1e-6, abs=1e-6)
    cli("explain", path)
    cli("evaluate", path, rows_for(path))
    cli("bound", "--model", path)


def test_every_kind_of_model_is_frozen():
    text = "".join(path.read_text() for path in FROZEN.glob(f"format-{file.VERSION}/*.json"))
    for kind in ("surrogate", "regression", "twostage", "average", "constant", "linear", "kernel", "forest"):
        assert f'"type":"{kind}"' in text


def test_the_file_is_plain_json_and_survives_reformatting(cli, donors, donor_model):
    document = json.loads(donor_model.read_text())
    assert (document["format_version"], document["edcli_version"]) == (1, edcli.__version__)
    assert document["costs"]["gamma"] == "0.32" and document["settings"]["loss"] == "logistic"
    pretty = json.dumps(document, indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig")
    assert cli("predict", saved(pretty, "m.json"), donors).out == cli("predict", donor_model, donors).out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data.replace(b'"0.32"', b'"0.33"'), "checksum"),
        (lambda data: data.replace(b'"format_version":1', b'"format_version":2'), "Upgrade edcli"),
        (lambda data: b'{"a": 1}', "not an edcli model"),
        (lambda data: b"a,b\n1,2\n", "not an edcli model"),
        (lambda data: b"\x80\x04\x95", "not an edcli model"),
        (lambda data: b"", "not an edcli model"),
        (lambda data: b'{"a":' + b"[" * 100_000, "not an edcli model"),
    ],
)
def test_a_bad_file_gets_one_clear_line(cli, donors, donor_model, change, words):
    result = cli("predict", saved(change(donor_model.read_bytes()), "m.json"), donors, code=3)
    assert words in result.error and result.err.count("\n") == 1 and not result.out


def test_the_size_limit(cli, donor_model, monkeypatch):
    monkeypatch.setattr(file, "MAX_BYTES", 1_000)
    assert "limit" in cli("explain", donor_model, code=3).error


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_edited_file_with_a_fresh_checksum_never_crashes(cli):
    chance, refused = random.Random(0), 0
    for _ in range(200):
        path = chance.choice(MODELS)
        document = json.loads(path.read_text())
        holder, key = document, chance.choice([*document, *["scorer"] * 12])
        while isinstance(holder[key], dict | list) and holder[key] and chance.random() < 0.9:
            holder = holder[key]
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice([None, -1, 0, 3, 10**12, 10**400, 1e308, "x", "(", [], [[]], [1.5], {}, True])
        saved(json.dumps(document | {"checksum": checksum(document)}), "m.json")
        rows = rows_for(path)
        command = chance.choice(
            [["predict", "m.json", rows, "--reasons", "1"], ["explain", "m.json"], ["bound", "--model", "m.json"]]
        )
        result = cli(*command, code=None)
        assert result.code in (0, 3), result.err
        refused += result.code == 3
    assert refused > 100
