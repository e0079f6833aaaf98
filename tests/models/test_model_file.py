import json
import pickle
import random
import re

import msgspec
import numpy as np
import polars as pl
import pytest

import edcli
from edcli.models import file
from edcli.models.file import MIGRATIONS, VERSION, open_model
from edcli.spelling import LEVEL_RULES
from edcli.stored import Stored
from tests.frozen import FORMAT_1, FROZEN, FROZEN_MODELS, model_name, rows_for
from tests.model_files import at, in_newest_format, resealed
from tests.support import QUICK, linear_frame, saved, scores, some_of


@pytest.mark.parametrize("path", FROZEN_MODELS, ids=model_name)
def test_a_released_model_opens_whole_and_decides_the_same(cli, path):
    expected = pl.read_csv(path.with_suffix(".expected.csv"))
    found = cli("predict", path, rows_for(path), "--reasons", "1").frame.select(expected.columns)
    measured = pl.selectors.float()
    assert found.drop(measured).equals(expected.drop(measured)) and 0 < expected["decision"].sum() < len(expected)
    assert found.select(measured).to_numpy() == pytest.approx(expected.select(measured).to_numpy(), rel=1e-6, abs=1e-6)
    cli("explain", path)
    cli("evaluate", path, rows_for(path))
    cli("bound", "--model", path)


@pytest.mark.parametrize("path", FROZEN_MODELS, ids=model_name)
@pytest.mark.filterwarnings("ignore:This model is from edcli 0.1.0")
def test_a_model_that_has_scored_can_go_to_another_process(path):
    model, rows = edcli.load(path), pl.read_csv(rows_for(path))
    expected = model.predict(rows)
    assert pickle.loads(pickle.dumps(model)).predict(rows).equals(expected)


def frozen_text(version):
    return "".join(path.read_text() for path in FROZEN.glob(f"format-{version}/*.json"))


def test_every_kind_of_model_of_format_1_is_frozen():
    for kind in ("surrogate", "regression", "twostage", "average", "constant", "linear", "kernel", "forest"):
        assert f'"type":"{kind}"' in frozen_text(1)


def test_every_kind_of_part_in_the_schema_is_frozen():
    def subclasses(base):
        return [each for child in base.__subclasses__() for each in (child, *subclasses(child))]

    parts = [each for each in subclasses(Stored) if each.__module__ != "edcli.models.format1"]
    kinds = {f'"type":"{tag}"' for part in parts if (tag := part.__struct_config__.tag)}
    date_parts = {f'"date_part":"{part}"' for part in ("month", "weekday", "hour")}
    text = frozen_text(VERSION)
    assert len(kinds) >= 15 and [words for words in kinds | date_parts if words not in text] == []
    assert re.search(r'"offset":[1-9]', text)


def test_every_older_format_has_a_migration_and_frozen_models():
    older = list(range(1, VERSION))
    assert list(MIGRATIONS) == older and all(map(frozen_text, older))


@pytest.mark.parametrize("path", FROZEN_MODELS, ids=model_name)
def test_an_old_model_saved_again_loses_nothing(cli, path):
    def values(part):
        if isinstance(part, dict | list):
            return {value for each in (part.values() if isinstance(part, dict) else part) for value in values(each)}
        return {part}

    old, new = json.loads(path.read_text()), in_newest_format(path)
    assert values(old) - values(new) <= {
        old["checksum"],
        old["edcli_version"],
        old["format_version"],
        "twostage",
        "average",
        True,
        False,
    }
    assert in_newest_format(resealed(new)) == new
    for command, *rest in (["predict", rows_for(path), "--reasons", "2"], ["explain", "--json"]):
        assert cli(command, "m.json", *rest).out == cli(command, path, *rest).out


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (" New\u00a0 YORK. ", "new york"),
        ("Straße", "strasse"),
        ("Ｑue\u0301bec", "québec"),
        ("a_b-c", "a_b-c"),
        ("+007", "7"),
        ("-07,0", "-7"),
        ("7.0", "7"),
        ("7.00", "7.00"),
        ("000", "0"),
        ("1,50", "1.50"),
        ("...", "..."),
        ("none", "none"),
        ("-", "-"),
        *(
            (missing, "")
            for missing in (" ", "NA", "n/a", "N.A.", "#N/A", "<NA>", "NaN", "NaT", "null", "\\N", "?", ".")
        ),
    ],
)
def test_level_rule_1_never_changes(text, key):
    assert LEVEL_RULES[1](text) == key


def test_a_model_matches_levels_by_the_rule_that_it_names(cli, monkeypatch):
    frame = linear_frame().with_columns(side=pl.when(pl.col("value") > 1).then(pl.lit("Up")).otherwise(pl.lit("Down")))
    flags = ["--gamma", "0.1 + (side == 'Up')", "--method", "two-stage", "--learner", "linear", "--cv", "0"]
    cli("fit", saved(frame), "--value", "value", *flags, "-o", "old.json")
    monkeypatch.setitem(LEVEL_RULES, 2, str.strip)
    exact = resealed(in_newest_format("old.json") | {"level_rule": 2})
    shouted = frame.with_columns(pl.col("side").str.to_uppercase())
    assert (scores("old.json", shouted) == scores("old.json", frame)).all()
    assert (scores(exact, frame) == scores("old.json", frame)).all()
    assert (scores(exact, shouted) == scores("old.json", frame.with_columns(side=pl.lit("other")))).all()


def test_the_clip_and_the_degree_come_from_the_file(cli):
    cli("fit", saved(linear_frame(40, features=1)), "--kernel", "polynomial", "--transform", "standard", *QUICK)
    document = in_newest_format("data.model.json")
    function = document["actions"][0]["scorer"]["function"]
    encoder = function["encoder"]
    function["degree"], encoder["clip"] = 2, 1.5
    x = np.array([-9.0, 0.25, 9.0])
    point = ((x - encoder["centre"][0]) / encoder["scale"][0]).clip(-1.5, 1.5)
    kernel = (1 + np.outer(point, function["landmarks"]) / function["width"] ** 2) ** 2
    by_hand = kernel @ function["coefficients"] + function["intercept"]
    assert scores(resealed(document), pl.DataFrame({"x0": x})) == pytest.approx(by_hand, rel=1e-5)


def test_format_1_clips_at_5_whatever_training_does_today(monkeypatch):
    monkeypatch.setattr("edcli.features.encoder._RANK_CLIP", 2.0)
    encoder = open_model(str(FORMAT_1 / "donors-linear-hinge.json")).model.actions[0].scorer.function.encoder
    assert encoder.encode_numbers(np.full((8, 1), 1e20, np.float32))[: len(encoder.numbers)].tolist() == [[5.0]] * 5


def test_the_file_is_plain_json_and_survives_reformatting(cli, donors, donor_model):
    document = json.loads(donor_model.read_text())
    assert (document["format_version"], document["edcli_version"]) == (VERSION, edcli.__version__)
    assert document["actions"][0]["costs"]["gamma"] == "0.32" and document["settings"]["loss"] == "logistic"
    pretty = json.dumps(document, indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig")
    assert cli("predict", saved(pretty, "m.json"), donors).out == cli("predict", donor_model, donors).out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data.replace(b'"0.32"', b'"0.33"'), "checksum"),
        (lambda data: data.replace(b'"format_version":', b'"format_version":9'), "Upgrade edcli"),
        (lambda data: data.replace(b'"format_version":', b'"format_version":0.'), "no format version"),
        (lambda data: data.replace(b'"base_score":', b'"base_score":NaN,"x":'), "checksum"),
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


def number_lists(part, path=()):
    """The path to each list of numbers. Of many alike, such as a matrix's rows, the first two stand for all."""
    if isinstance(part, list) and part and all(type(item) in (int, float) for item in part):
        yield path
    elif isinstance(part, dict | list):
        for key, child in part.items() if isinstance(part, dict) else enumerate(part[:2]):
            yield from number_lists(child, (*path, key))


@pytest.mark.parametrize("path", some_of(FROZEN_MODELS, one_in=3), ids=model_name)
def test_any_short_array_is_refused_on_load(cli, monkeypatch, path):
    document = in_newest_format(path)
    monkeypatch.setattr(file, "_checksum_matches", lambda _: True)  # Sealing each edit would take most of the time.
    of_any_size = {"left_slots", "common_codes", "codes", "fingerprints", "dates"}  # Sets and samples.
    arrays = [keys for keys in number_lists(document) if of_any_size.isdisjoint(keys)]
    assert len(arrays) > 12
    for keys in arrays:
        last = at(document, keys).pop()
        with pytest.raises(edcli.EdcliError, match=r"damaged.*parts"):
            edcli.load(saved(msgspec.json.encode(document), "m.json"))
        at(document, keys).append(last)


def without_last(items):
    return items[:-1]


ENCODER = ("scorer", "function", "encoder")
FOREST = ("scorer", "function")


@pytest.mark.parametrize(
    ("model", "keys", "change", "words"),
    [
        ("donors-linear-hinge", ("features", 1, "levels"), without_last, "level"),
        ("loans-boost-logistic", ("features", 6, "levels"), without_last, "level"),
        ("loans-boost-logistic", ("features", 6, "levels"), lambda levels: ["new", *levels], "levels of 'purpose'"),
        ("donors-linear-hinge", ("features",), without_last, "features"),
        ("donors-linear-hinge", ("features", 0, "kind"), lambda _: "category", "unknown level|categories"),
        ("donors-linear-hinge", (*ENCODER, "scale", 0), lambda _: 0, "scale"),
        ("donors-linear-hinge", (*ENCODER, "scale", 0), lambda _: 1e-300, "out of range"),
        ("donors-linear-hinge", (*ENCODER, "knots", 0), lambda knots: knots[::-1], "ranks"),
        ("donors-linear-hinge", (*ENCODER, "categories", 0, "common_codes"), without_last, "typical row"),
        ("donors-linear-hinge", (*ENCODER, "transform"), lambda _: "standard", "ranks"),
        ("donors-linear-hinge", ("features", 0), lambda each: {"name": each["name"], "kind": "number"}, "is missing"),
        ("donors-linear-hinge", (*ENCODER, "fill", 0), lambda _: "x", "encoder.fill"),
        ("donors-linear-hinge", ENCODER, lambda encoder: encoder | {"future": 1}, "unknown field"),
        ("donors-linear-hinge", ("scorer", "gain_map", "gains"), lambda gains: gains[::-1], "increasing"),
        ("donors-linear-hinge", ("training", "ingredients", 0, "loss"), lambda _: None, "loss"),
        ("donors-linear-hinge", ("training", "influences", 0, "name"), lambda _: "other", "importances"),
        ("donors-linear-hinge", ("costs", "gamma"), lambda _: None, "form"),
        ("donors-linear-hinge", ("costs", "gamma"), lambda _: "1 +", "ends too soon"),
        ("donors-linear-hinge", ("costs", "gamma"), lambda _: "1 / 0", "not finite"),
        ("donors-linear-hinge", ("level_rule",), lambda _: 9, "rule"),
        ("donors-linear-hinge", ("scorer", "function", "coefficients", 0), lambda _: 1e200, "out of range"),
        ("donors-linear-hinge", (*ENCODER, "knots", 0), without_last, "length"),
        ("loans-average", ("costs",), lambda costs: costs | {"negative": costs["positive"]}, "label"),
        ("donors-linear-regression", ("scorer", "gain", "scale"), lambda _: 0, "scale of 0"),
        ("loans-average", ("scorer", "members"), without_last, "scorer does not match"),
        ("loans-average", ("scorer", "shares", 0), lambda _: 0.9, "shares"),
        ("loans-boost-logistic", (*FOREST, "splits", "feature", 0), lambda _: 99, "unknown feature"),
        ("loans-boost-logistic", (*FOREST, "splits", "first", 10), lambda _: 1, "form trees|outside"),
        ("loans-boost-logistic", (*FOREST, "left_slots"), without_last, "unknown level"),
        ("ring-kernel-hinge", ("scorer", "function", "width"), lambda _: 0, "width"),
        ("ring-kernel-hinge", ("scorer", "function", "degree"), lambda _: 3, "degree"),
    ],
)
def test_parts_that_disagree_are_refused_on_load(cli, model, keys, change, words):
    document = in_newest_format(FORMAT_1 / f"{model}.json")
    if keys[0] not in document:
        keys = ("actions", 0, *keys)
    at(document, keys[:-1])[keys[-1]] = change(at(document, keys))
    with pytest.raises(edcli.EdcliError, match=f"damaged.*({words})"):
        edcli.load(resealed(document))


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        (("features", 1, "levels"), lambda levels: levels[:1]),
        ((*ENCODER, "scale", 0), lambda _: 0),
        ((*ENCODER, "centre"), lambda centres: centres[:1]),
        (("training",), lambda _: {}),
    ],
)
def test_a_file_of_format_1_is_held_to_the_same_checks(cli, keys, change):
    document = json.loads((FORMAT_1 / "donors-linear-hinge.json").read_text())
    at(document, keys[:-1])[keys[-1]] = change(at(document, keys))
    assert "damaged" in cli("explain", resealed(document), code=3).error


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_edited_file_with_a_fresh_checksum_never_crashes(cli):
    rng, refused = random.Random(0), 0
    for _ in range(120):
        path = rng.choice(FROZEN_MODELS)
        document = json.loads(path.read_text()) if rng.random() < 0.5 else in_newest_format(path)
        holder, key = document, rng.choice([*document, *["actions" if "actions" in document else "scorer"] * 12])
        while isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.9:
            holder = holder[key]
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice([None, -1, 0, 3, 10**12, 10**400, 1e308, "x", "(", [], [[]], [1.5], {}, True])
        resealed(document)
        rows = rows_for(path)
        command = rng.choice(
            [["predict", "m.json", rows, "--reasons", "1"], ["explain", "m.json"], ["bound", "--model", "m.json"]]
        )
        result = cli(*command, code=None)
        assert result.code in (0, 3), result.err
        refused += result.code == 3
    assert refused > 60


def test_in_format_1_any_word_for_a_missing_value_still_matches_every_missing_value():
    document = json.loads((FORMAT_1 / "donors-linear-two-stage.json").read_text())
    document["costs"]["gamma"] = "0.32 + (channel == 'N/A') + (`it's 'NA'` == \"web\")"
    assert (
        MIGRATIONS[1](document)["actions"][0]["costs"]["gamma"] == "0.32 + (channel == '') + (`it's 'NA'` == \"web\")"
    )
