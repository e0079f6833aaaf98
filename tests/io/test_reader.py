"""Files as people save them give the clean file's result, or an error that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import random
import unicodedata
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from babel.dates import format_date

from edcli import EdcliError
from edcli.cli.main import run
from edcli.io import files, sources
from edcli.io.blocks import ColumnNeeds
from edcli.io.csv.records import after_an_odd_count, are_set, as_bits, count_before, cut_records, one_later
from edcli.io.dialect import Dialect
from edcli.io.files import DataFiles
from edcli.io.footers import TextRow, UnlabelledTotals, subtotals_among
from edcli.log import Log
from edcli.models.file import open_model
from tests.support import QUICK, kinds, linear_frame, saved, says, scores, zipped, zstd

RNG = random.Random(0)
HEADER = ["town", "income", "rate", "since", "amount"]
ROWS = [
    [
        RNG.choice(["Québec", "St. John's, NL", 'The "Hub"', "Ayr"]),
        None if row % 9 == 4 else RNG.randint(-2_000, 2_000_000),
        RNG.randint(1, 99) / 100,
        datetime.date(2025, 1, 1) + datetime.timedelta(RNG.randint(0, 500)),
        RNG.choice([0, 0, 12.5, 1_250.75]),
    ]
    for row in range(60)
]
FIT = ["--value", "amount", "--gamma", "300", *QUICK]


def text(separator=",", end="\n", header=HEADER, quoting=csv.QUOTE_MINIMAL, missing="", **spell):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerow(header)
    for row in ROWS:
        writer.writerow(
            missing if cell is None else spell.get(name, str)(cell) for name, cell in zip(HEADER, row, strict=True)
        )
    return file.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def with_line(number, line, original=None):
    lines = (original or text()).splitlines(keepends=True)
    return "".join([*lines[: number - 1], line + "\n", *lines[number - 1 :]])


def workbook(first_cell=None):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([["Gifts"], [], HEADER, *ROWS]):
            sheet.write_row(index, 0, row)
        if first_cell:
            first_cell(sheet)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pl.DataFrame([[*row[:4], float(row[4])] for row in ROWS], HEADER, orient="row").write_parquet(file)
    return file.getvalue()


SAME = {
    "semicolons": text(";"),
    "tabs": text("\t"),
    "pipes": text("|"),
    "sep line": "sep=;\n" + text(";"),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "no last line end": text().rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "trailing separator": text().replace("\n", ",\n"),
    "trailing separator in rows only": text().replace("\n", ",\n").replace(",\n", "\n", 1),
    "blank rows": "\n" + with_line(5, "\n  \n,,,,") + "\n\n",
    "title": "Gifts, 2025\n\n" + text(),
    "padded title": "Gifts,,,,\nExported:,2026-01-05,,,\n,,,,\n" + text(),
    "group names": "Donor,,History,,Outcome\n" + text(),
    "spaces after separators": text("\x01", quoting=csv.QUOTE_ALL).replace("\x01", ", "),
    "padding": text(header=[f" {name} " for name in HEADER], town=" {} ".format, rate=" {} ".format),
    "letter case": text(header=[name.upper() for name in HEADER], town=lambda town: RNG.choice([town.upper(), town])),
    "bare quotes": text().replace('"The ""Hub"""', 'The "Hub"'),
    "quoted line break": text(town=lambda town: town.replace(" ", "\r\n")),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text("\t", "\r\n").encode("utf-16"),
    "windows-1252": text(amount="€{}".format).encode("cp1252"),
    "gzip": gzip.compress(text().encode()),
    "bzip2": bz2.compress(text().encode(), 1),
    "xz": lzma.compress(text().encode()),
    "zstd": zstd.compress(text().encode()),
    "zip": zipped({"export/gifts.csv": text(), "README.txt": "Gifts", "__MACOSX/._gifts.csv": "x"}),
    "zipped workbook": zipped({"gifts.xlsx": workbook()}),
    "gzipped parquet": gzip.compress(parquet()),
    "utf-8 signs": text(amount="€{}".format),
    "spaces": text(" "),
    "aligned": text("\x01", quoting=csv.QUOTE_ALL, missing="NA").replace("\x01", "   ").replace("\n", " \n  "),
    "sentence": "Gifts by town, income, rate, date, and size, as of May 5, 2026\n" + text(),
    "sentence that fits": "Town, income, rate, first gift, and amount\n" + text(),
    "sentence over decimal commas": "In euros, net, rounded\n" + text(";", rate=german, amount=german),
    "header again": with_line(
        40, "\ufeffGifts\n" + ",".join(HEADER), with_line(20, ",".join(HEADER), "Gifts\n" + text())
    ),
    "xlsx": workbook(),
    "parquet": parquet(),
    "decimal commas": text(";", income=german, rate=german, amount=german),
    "quoted decimal commas": text(rate=german, amount=german),
    "spaced thousands": text(";", income=lambda n: f"{n:,}".replace(",", "\u00a0"), rate=german),
    "accounting": text(income=lambda n: f"${n:,}" if n >= 0 else f"(${-n:,})", amount="${:,.2f}".format),
    "a dash for zero": text(amount=lambda amount: f" $ {amount:,.2f} " if amount else " $ -   "),
    "roubles": text(";", income="{} руб.".format, rate=german, amount=german),
    "rupiah": text(income="Rp{}".format),
    "a spreadsheet's errors": text(missing="#DIV/0!"),
    "row names": "".join(
        f'"{number}",' * bool(number) + line
        for number, line in enumerate(text(quoting=csv.QUOTE_NONNUMERIC).splitlines(keepends=True))
    ),
    "quotes after backslashes": text().replace('""Hub""', '\\"Hub\\"'),
    **{
        f"dates in {locale}": text(since=partial(format_date, format=style, locale=locale))
        for locale, style in (("de", "d. MMM y"), ("fr", "d MMMM y"), ("es", "long"), ("ru", "long"), ("ja", "long"))
    },
    "percentages": text(rate="{:.0%}".format),
    **{
        f"missing values as {missing}": text(missing=missing) for missing in ("NA", "N/A", "NULL", "?", ".", " ", "NaN")
    },
    **{
        f"dates as {style}": text(since=lambda date, style=style: date.strftime(style))
        for style in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%d%b%Y",
            "%Y%m%d",
            "%Y-%m-%dT00:00:00Z",
        )
    },
}


def decided(cli, model, data):
    cli("predict", model, data, "--keep", "amount", "-o", "out.csv")
    with DataFiles(("out.csv",)).open_table(Log()) as output:
        return output.first.sample(100)["decision_score"].str.replace(",", ".").cast(float).to_list()


@pytest.fixture(scope="module")
def clean_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    assert run(["fit", str(saved(text(), folder / "clean.csv")), *FIT, "-o", str(folder / "m.json"), "--quiet"]) == 0
    found = {feature.name: feature.kind for feature in open_model(str(folder / "m.json")).model.features}
    assert found == {"town": "category", "income": "number", "rate": "number", "since": "date"}
    return folder / "m.json"


@pytest.fixture(scope="module")
def clean_scores(clean_model):
    return scores(clean_model, pl.read_csv(text().encode(), infer_schema=False)).tolist()


@pytest.mark.parametrize("name", SAME)
def test_same_result_as_a_clean_file(cli, clean_model, clean_scores, name):
    other = saved(SAME[name], "my [other] file.csv")
    assert decided(cli, clean_model, other) == clean_scores
    cli("fit", other, *FIT, "-o", "other.json")
    assert cli("predict", "other.json", saved(text())).frame["decision_score"].to_list() == clean_scores


BAD = {
    "short row": (with_line(7, "Ayr,1,0.5"), "line 7 ... 3 cells"),
    "long row": (with_line(7, "Ayr,1,0.5,2025-01-01,0,9"), "line 7 ... 6 cells"),
    "after a quoted line break": (with_line(3, '"A\nyr",1,0.5,2025-01-01,0\n\nAyr,1'), "line 6 ... 2 cells"),
    "cut off": (text() + "Ayr,12", "line 62 ... 2 cells"),
    "word among numbers": (with_line(9, "Ayr,about 5,0.5,2025-01-01,0"), "line 9 ... 'income' ... 'about 5'"),
    "infinity": (with_line(9, "Ayr,-inf,0.5,2025-01-01,0"), "line 9 ... 'income' ... '-inf' ... infinite"),
    "other decimal mark": (with_line(9, 'Ayr,1,"0,5",2025-01-01,0'), "line 9 ... 'rate' ... '0,5'"),
    "two currencies": (
        with_line(9, "Ayr,£1,0.5,2025-01-01,0", text(income="${}".format)),
        "line 9 ... 'income' ... '£1' ... $",
    ),
    "no such day": (with_line(9, "Ayr,1,0.5,2025-02-30,0"), "line 9 ... 'since' ... '2025-02-30'"),
    "a number among dates": (with_line(9, "Ayr,1,0.5,12345,0"), "line 9 ... 'since' ... '12345'"),
    "totals": (text() + "Total,5,0.5,,99\n", "line 62 ... totals ... 'Total' in column 'town'"),
    "a total with more words": (text() + "Report Total,90000000,,,19000\n", "line 62 ... totals"),
    "a pivot table's margin": (text() + "All,5,0.5,2025-01-01,99\n", "line 62 ... totals"),
    "sums with no label": (text() + ",90000000,31.5,,19000\n", "line 62 ... totals"),
    "true among amounts": (with_line(9, "Ayr,TRUE,0.5,2025-01-01,0"), "line 9 ... 'income' ... 'TRUE'"),
    "units row": (with_line(2, "name,EUR,share,day,EUR"), "line 2 ... 'EUR'"),
    "shifted": (with_line(4, "Ayr,1,0.5,2025-01-01,0,7", SAME["trailing separator"]), "line 4 ... past"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_row_is_named_or_set_aside(cli, clean_model, name):
    content, words = BAD[name]
    for command in (["fit", saved(content), *FIT], ["predict", clean_model, "data.csv"]):
        assert says(cli(*command, code=3).error, words)
        assert says(cli(*command, "--rejects", "rejects.csv").err, "Warning: 1 row ... rejects.csv")
        (rejected,) = pl.read_csv("rejects.csv").to_dicts()
        assert words.startswith(f"line {rejected['line']} ") and rejected["record"] in content


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text(header=["town", "income", "Income", "since", "amount"]), "duplicate name"),
        (text() + '"Ayr,1', "line 62: a quote"),
        (gzip.compress(text().encode())[:-30], "cut off"),
        (parquet()[:-30], "cut off"),
        (workbook()[:-300], "damaged"),
        (text().split("\n", 1)[1], "--no-header"),
        ("Ayr,?,0.5,2025-01-01,0\n" + text().split("\n", 1)[1], "--no-header"),
        (text() + "income,town,rate,since,amount\n5,Ayr,0.5,2025-01-01,0\n", "line 62 ... second header"),
        (lzma.compress(text().encode())[:-30], "xz ... damaged"),
        (zstd.compress(text().encode())[:-30], "zstd ... damaged"),
        (zipped({"a.csv": text(), "b.csv": text()}), "2 files"),
        (gzip.compress(b"a.csv".ljust(257, b"\0") + b"ustar\0" + text().encode()), "tar archive"),
        (text().encode("utf-16-le"), "--encoding"),
        (",".join(f"c{index}" for index in range(10_001)) + "\n", "10,001 columns ... 10,000"),
        (text() + "x" * 17_000_000 + "\n", "line 62 ... 16 MB"),
    ],
    ids=range(15),
)
def test_a_bad_file_is_refused_even_with_rejects(cli, content, words):
    assert says(cli("fit", saved(content), *FIT, "--rejects", "r.csv", code=3).error, words)


def test_a_third_label(cli):
    content = with_line(30, "Ayr,1,0.5,2025-01-01,N", text(amount=lambda amount: int(amount > 0)))
    assert says(cli("fit", saved(content), "--label", "amount", code=3).error, "line 30 ... label ... 'amount' ... 'N'")


def test_several_labels_may_be_positive(cli):
    status = pl.Series(np.random.default_rng(0).choice(["Paid", "Current", "Late", "Charged Off"], 300))
    frame, flags = linear_frame().drop("value"), ["--label", "status", *QUICK]
    named = saved(frame.with_columns(status=status), "named.csv")
    assert "--positive" in cli("fit", named, *flags, code=3).error
    assert "'Charged Off'" in cli("fit", named, *flags, "--positive", "Charged Of", code=3).error
    fitted = cli("fit", named, *flags, "--positive", "late", "--positive", "Charged Off")
    assert says(fitted.err, f"Positive rows: ... 'Late' {(status == 'Late').sum()} ... Negative rows: ... 'Paid'")
    plain = saved(frame.with_columns(status=status.is_in(["Late", "Charged Off"])), "plain.csv")
    cli("fit", plain, *flags)
    first, second = (cli("evaluate", f"{name}.model.json", f"{name}.csv", "--json") for name in ("named", "plain"))
    assert first.policy() == second.policy()


@pytest.mark.parametrize(("code", "written"), [("-9999", "-9999.0"), ("-9999", "-9,999.00"), ("n.v.", "N.V.")])
def test_a_stated_missing_value_is_remembered_and_passed_on_as_written(cli, clean_scores, code, written):
    cli("fit", saved(text(missing=written)), *FIT, "--missing", code)
    scored = cli("predict", "data.model.json", "data.csv")
    assert scored.frame["decision_score"].to_list() == clean_scores and written in scored.out


@pytest.mark.parametrize("words", [("TRUE", "FALSE"), ("1", "0"), ("Y", "N")])
def test_a_cost_follows_a_yes_or_no_column_that_is_respelled(cli, words):
    frame = linear_frame().with_columns(member=pl.when(pl.col("x2") > 0).then(pl.lit("yes")).otherwise(pl.lit("no")))
    cli("fit", saved(frame), "--value", "value", "--gamma", "0.1 + (member == 'yes')", *QUICK)
    other = saved(frame.with_columns(pl.col("member").replace(["yes", "no"], words)), "other.csv")
    first, second = (cli("evaluate", "data.model.json", data, "--json").policy() for data in ("data.csv", other))
    assert first == second


def test_serial_numbers_are_dates(cli, clean_model, clean_scores):
    serial = {"since": lambda date: (date - datetime.date(1899, 12, 30)).days}
    assert decided(cli, clean_model, saved(text(**serial))) == clean_scores
    named = saved(text(header=HEADER, **serial).replace("since", "Start Date"))
    assert kinds(cli("fit", named, *FIT, "--json").json)["Start Date"] == "date"
    amounts = saved(text(**serial).replace("since", "spend_to_date"))
    assert kinds(cli("fit", amounts, *FIT, "--json").json)["spend_to_date"] == "number"


def test_a_unit_serves_only_in_a_feature_that_was_trained_with_it(cli, clean_model, clean_scores):
    cli("fit", saved(text(income="{} ft".format)), *FIT)
    assert decided(cli, "data.model.json", "data.csv") == clean_scores
    assert says(cli("predict", "data.model.json", saved(text(income="{} m".format)), code=3).error, "in m ... in ft")
    for unit in (" lb", "k", " k€"):
        cli("predict", clean_model, saved(text(income=f"{{}}{unit}".format)), code=3)
    assert "plain numbers" in cli("fit", saved(text(amount="{}k".format)), *FIT, code=3).error


def test_a_word_that_a_feature_takes_for_missing_still_counts_in_a_cost(cli):
    frame = linear_frame().with_columns(x1=pl.when(pl.col("x2") > 0).then(pl.col("x1").cast(str)).fill_null("unknown"))
    cli("fit", saved(frame), "--value", "value", "--gamma", "0.5 * (x1 == 'unknown')", *QUICK)
    scored = cli("predict", "data.model.json", "data.csv", "--budget", "5").frame.filter(pl.col("decision") == 1)
    assert (scored["x1"] == "unknown").sum() == 10


def test_models_that_differ_in_their_missing_values_are_compared_only_when_told_how(cli, clean_model):
    cli("fit", saved(text()), *FIT, "--missing", "9")
    compare = ["evaluate", clean_model, "data.csv", "--against", "data.model.json"]
    assert "--missing 9" in cli(*compare, code=2).error
    cli(*compare, "--missing", "9")


def test_a_positive_yes_matches_its_other_spellings(cli):
    frame = linear_frame().with_columns(value=pl.col("value") > 0)
    worded = frame.with_columns(pl.col("value").cast(str).replace({"true": "yes", "false": "no"}))
    fitted = cli("fit", saved(frame), saved(worded, "b.csv"), "--label", "value", "--positive", "yes", *QUICK)
    assert says(fitted.err, f"Positive rows: ... {2 * frame['value'].sum()}. Negative")


def test_subtotals_at_the_edges_of_blocks_and_names_among_small_counts():
    rng = random.Random(0)

    def found(rows):
        return subtotals_among(range(len(rows)), lambda index: TextRow(list(map(str, rows[index])), False), len(rows))

    groups = [[("Ayr", rng.randint(9, 99), rng.randint(9, 99)) for _ in range(20)] for _ in range(9)]
    rows = [row for group in groups for row in (*group, ("Total", *np.sum([row[1:] for row in group], axis=0)))]
    assert found(rows[15:]) == tuple(range(5, len(rows) - 15, 21))
    for names in (["Aldi", "Lidl", "Total Wine"], ["Partial", "Subtotal", "Total"]):
        assert not found([(rng.choice(names), rng.randint(1, 4), rng.randint(0, 3)) for _ in range(400)])


def test_an_ambiguous_number_names_the_flag_that_settles_it(cli):
    def content(mark):
        return "x;y\n" + "".join(f"{row % 9 + 1}{mark}{row * 7:03};{row % 3 - 1}\n" for row in range(40))

    assert "--decimal" in cli("fit", saved(content(",")), *QUICK, code=3).error
    for decimal, plain in ((",", "."), (".", "")):
        flags = [*QUICK, "--transform", "none", "--json"]
        found = cli("fit", saved(content(",")), *flags, "--decimal", decimal).json["objective"]
        assert found == cli("fit", saved(content(plain).replace(";", ",")), *flags).json["objective"]


def test_evidence_of_the_decimal_mark_may_come_late(cli):
    content = "x;y\n" + "".join(f"1,{100 + row % 800};{row % 3 - 1}\n" for row in range(3_000)) + "1,5;1\n"
    cli("fit", saved(content), *QUICK)
    cli("fit", saved(content.replace(",", ".").replace(";", ","), "clean.csv"), *QUICK)
    new = saved("x\n" + "1.5\n1.2\n1.8\n" * 3)
    assert cli("predict", "data.model.json", new, "--strict").out == cli("predict", "clean.model.json", new).out


def test_an_ambiguous_date_names_the_flag_that_settles_it(cli):
    early = {"since": lambda date: f"{date.day % 12 + 1}/{date.month}/{date.year}"}
    assert "--date-order" in cli("fit", saved(text(**early)), *FIT, code=3).error
    cli("fit", "data.csv", *FIT, "--date-order", "dmy")
    guessed = cli("predict", "data.model.json", "data.csv")
    assert says(guessed.err, "'since' ... day first ... training")
    assert guessed.out == cli("predict", "data.model.json", "data.csv", "--date-order", "dmy").out
    assert guessed.out != cli("predict", "data.model.json", "data.csv", "--date-order", "mdy").out


def test_overrides(cli):
    cli("fit", saved(text(), "clean.csv"), *FIT)
    content = ("a;b;c;d;e\n" + text("~")).encode("mac-roman")
    flags = ["--separator", "~", "--encoding", "mac-roman", "--skip-rows", "1"]
    result = cli("predict", "clean.model.json", saved(content), *flags)
    assert result.out.startswith("town~income") and "Québec" in result.out and "unseen" not in result.err
    for flag, value in (("--separator", "ab"), ("--encoding", "zip"), ("--decimal", ";")):
        assert flag in cli("predict", "clean.model.json", "clean.csv", flag, value, code=2).error


def test_a_workbooks_small_numbers_and_error_cells(cli, clean_model):
    tiny = saved(workbook(lambda sheet: sheet.write(3, 2, 1.5e-12)), "a.xlsx")
    assert cli("predict", clean_model, tiny).frame["rate"][0] == 1.5e-12
    broken = saved(workbook(lambda sheet: sheet.write_formula(3, 2, "=1/0", None, "#DIV/0!")), "b.xlsx")
    assert says(cli("predict", clean_model, broken).err, "#DIV/0! ... C4")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    rng = random.Random(2)
    for word in ["é", "€", "Müller", "£", "naïve — ok", "Ã", "½°", "ÀÉÎÕÜ", "’", "µ§¶"]:
        content = "a,b\n" + "x;|-,12.5\n" * rng.choice([0, 3, 70_000]) + f"{word},2\n"
        (tmp_path / "late.csv").write_bytes(content.encode(encoding))
        with DataFiles((str(tmp_path / "late.csv"),)).open_table(Log()) as read:
            assert read.first.sample(10**6)["a"][-1] == word


def test_any_block_size_gives_the_rows_that_were_written(tmp_path, monkeypatch):
    rng = random.Random(3)
    for trial in range(150):
        separator, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
        rows = [
            [str(row), *("".join(rng.choices('ab ,;"\n\ré', k=rng.randint(0, 5))) for _ in "xy")] for row in range(20)
        ]
        lines, content = [], f"n{separator}x{separator}y{end}"
        for row in rows:
            content += end * (rng.random() < 0.1)
            lines.append(len(content.splitlines()) + 1)
            plain = [not set(cell) & set(f'{separator}"\r\n') for cell in row]
            content += (
                separator.join(c if p else '"' + c.replace('"', '""') + '"' for c, p in zip(row, plain, strict=True))
                + end
            )
        path = tmp_path / f"{trial}.csv"
        path.write_bytes(content.encode())
        monkeypatch.setattr(sources, "CHUNK_BYTES", rng.choice([1, 7, 64, 10**6]))
        monkeypatch.setattr(files, "block_bytes", lambda _: rng.choice([1, 30, 10**6]))
        monkeypatch.setattr(files, "SNIFFED_LINES", 1)
        with DataFiles((str(path),), dialect=Dialect(separator, "utf-8", skip_rows=0)).open_table(Log()) as table:
            blocks = list(table.first.blocks())
        frames = [block.frame(ColumnNeeds.of(texts=table.names)) for block in blocks]
        assert [list(row) for frame in frames for row in frame.fill_null("").rows()] == rows
        assert [line for block in blocks for line in block.lines] == lines


def test_any_block_size_cuts_even_broken_text_alike():
    rng = random.Random(4)

    def records(content, size):
        chunks = [content[start : start + size] for start in range(0, len(content), size)]
        try:
            found = [
                (r.raw(row), r.lines[row], r.cell_counts[row])
                for r in cut_records(chunks, ",", size, 1, "")
                for row in range(len(r.ends))
            ]
        except EdcliError as error:
            return str(error)
        return [record for record in found if record[0]]

    for _ in range(1_500):
        content = bytes(rng.choices(b'aab,, ""\n\n\r', k=rng.randint(1, 30)))
        assert records(content, rng.randint(1, 6)) == records(content, 100), content


def test_damaged_files_never_crash(cli, clean_model):
    rng = random.Random(5)
    for _ in range(120):
        content = bytearray(text().encode()[: rng.choice([40, 200, 10**4])])
        for _ in range(rng.randint(1, 6)):
            index = rng.randrange(len(content))
            content[index : index + rng.randint(0, 3)] = rng.choice(
                [b'"', b",", b"\n", b"\r", b"\0", b"\xff", b" ", b";", b"."]
            )
        command = rng.choice([["predict", clean_model], ["evaluate", clean_model], ["fit", *FIT]])
        assert cli(*command, saved(bytes(content)), *rng.choice([[], ["--rejects", "r.csv"]]), code=None).code in (
            0,
            3,
        )


@pytest.mark.parametrize(
    ("footer", "rejected"),
    [
        ("Total this year: 12,,,,\nTotal last year: 9,,,,\n", 2),
        ("Total,5,0.5,,99\nAverage,5,0.5,,2\nSource: our own files,,,,\n", 3),
        ("\n,,,,12500\n", 1),
        ("Total Energies,5,0.5,2025-01-01,0\n", 0),
        ("Colgate Total,5,,,0\n", 0),
        ("Ayr,,,,0\n", 0),
    ],
)
def test_lines_under_the_data(cli, clean_model, monkeypatch, footer, rejected):
    for size in (10**6, 20):
        monkeypatch.setattr(files, "block_bytes", lambda _: 1)
        monkeypatch.setattr(sources, "CHUNK_BYTES", size)
        monkeypatch.setattr(files, "SNIFFED_LINES", 30)
        scored = cli("predict", clean_model, saved(text() + footer), "--rejects", "r.csv", "--encoding", "utf-8").frame
        assert pl.read_csv("r.csv").height == rejected and scored.height == 60 + (not rejected)


def test_two_stray_quotes_are_refused_but_an_address_is_not(cli, clean_model):
    rows = ["Ayr,1,0.5,2025-01-01,fine\n"] * 6
    strays = [*rows[:1], 'Ayr,1,0.5,2025-01-01,"Big Al\n', *rows[:2], 'Ayr,1,0.5,2025-01-01,TV 55"\n']
    header = "town,income,rate,since,note\n"
    refused = cli("predict", clean_model, saved(header + "".join(strays)), code=3)
    assert says(refused.error, "line 3 ... quoted ... 4 lines")
    address = 'Ayr,1,0.5,2025-01-01,"Flat 2\n9 High St, Alloway, Ayr, KA7, Scotland"\n'
    assert len(cli("predict", clean_model, saved(header + rows[0] + address), "--strict").frame) == 2


def test_a_space_after_each_comma_changes_no_kind(cli):
    frame = linear_frame().with_columns(
        ref=pl.int_range(300) * 7 + 100_000, postcode=pl.format("0{}", pl.int_range(300) % 5 + 123)
    )
    clean, spaced = (
        cli("fit", saved(frame.write_csv().replace(",", mark)), "--value", "value", *QUICK, "--json").json
        for mark in (",", ", ")
    )
    assert spaced == clean and "ref" not in kinds(clean) and kinds(clean)["postcode"] == "category"


def test_a_run_that_rejects_every_row_fails(cli, clean_model):
    data = saved(text(rate=lambda _: "high"))
    for command in (
        ["predict", clean_model, "-o", "out"],
        ["evaluate", clean_model],
        ["fit", *FIT, "--weight", "rate"],
    ):
        Path("r.csv").unlink(missing_ok=True)
        assert "all 60" in cli(*command, data, "--rejects", "r.csv", code=3).error
        assert pl.read_csv("r.csv").height == 60 and not Path("out").exists()


@pytest.mark.parametrize("line", [2, 20])
@pytest.mark.parametrize("label", ["Total", "Subtotal", "Ayr Total"])
def test_a_total_among_the_data_is_a_bad_row(cli, line, label):
    refused = cli("fit", saved(with_line(line, f"{label},5,0.5,,99")), *FIT, code=3)
    assert says(refused.error, f"line {line} ... totals")


@pytest.mark.parametrize("label", ["Total", "Summe {}", "{} Ergebnis"])
@pytest.mark.parametrize("is_above", [False, True])
def test_full_rows_of_subtotals_are_told_by_their_sums(cli, clean_model, label, is_above):
    rng, lines = random.Random(1), []
    for town in ("Ayr", "Perth", "Oban", "Wick"):
        rows = [(rng.randint(100, 2_000_000), rng.randint(1, 99) / 100, rng.randint(0, 50)) for _ in range(15)]
        incomes, rates, amounts = zip(*rows, strict=True)
        total = [f"{label.format(town)},{sum(incomes)},{np.mean(rates):.2f},2025-06-01,{sum(amounts)}"]
        group = [f"{town},{income},{rate},2025-06-01,{amount}" for income, rate, amount in rows]
        lines += total + group if is_above else group + total
    data = saved("\n".join([",".join(HEADER), *lines, ""]))
    pl.read_csv(data).write_parquet("data.parquet")
    for file in (data, "data.parquet"):
        assert cli("predict", clean_model, file, "--rejects", "r.csv", "--max-drift", "100").frame.height == 60
        assert pl.read_csv("r.csv").height == 4


def with_bare_sums(groups, is_above=False):
    """Return the rows of some groups with a row of sums for each, and the indices of those."""
    rows = []
    for group in groups:
        total = [(None, *np.sum([row[1:] for row in group], axis=0).tolist())]
        rows += total + group if is_above else group + total
    totals = {id(row) for row in rows} - {id(row) for group in groups for row in group}
    return rows, [index for index, row in enumerate(rows) if id(row) in totals]


def unlabelled_totals(rows, block_rows=10**6):
    search, found = UnlabelledTotals(), []
    for start in range(0, len(rows), block_rows):
        block = [TextRow([f"{cell:,}" if cell else "" for cell in row], False) for row in rows[start:][:block_rows]]
        suspects = np.flatnonzero([not row.cell(0) for row in block])
        found += [start + index for index in search.among(suspects, block.__getitem__, len(block))]
    return sorted(found)


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize(("size", "blank_share"), [(3, 0), (30, 0), (30, 0.2), (1_200, 0.01)])
def test_subtotals_with_no_label_are_told_by_their_sums(size, blank_share, is_above):
    rng = random.Random(0)
    rows = [(int(rng.random() > blank_share), rng.randint(9, 999), rng.randint(1, 99)) for _ in range(4 * size)]
    rows, totals = with_bare_sums([rows[start : start + size] for start in range(0, len(rows), size)], is_above)
    assert unlabelled_totals(rows) == totals
    if size == 30 and not is_above:
        assert unlabelled_totals(rows, block_rows=92) == totals


@pytest.mark.parametrize("blank_share", [0.02, 0.4, 1])
def test_rows_that_only_lack_their_first_cell_are_no_totals(blank_share):
    rng = random.Random(0)
    for numbers in (
        lambda: (count := rng.choice([1, 1, 1, 2, 3, 10]), 30 * count),
        lambda: (rng.randint(18, 90), gave := int(rng.random() < 0.1), 50 * gave),
        lambda: (9999, 9999) if rng.random() < 0.0005 else (rng.randint(1, 5), rng.randint(1, 5)),
        lambda: (rng.random() / 1000, rng.random() / 1000),
    ):
        assert not unlabelled_totals([(int(rng.random() > blank_share), *numbers()) for _ in range(1_500)])


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("size", [8, 80])
@pytest.mark.parametrize("place", [2, 5, -1])
def test_a_row_that_its_subtotal_counts_is_data_though_it_equals_a_sum(place, size, is_above):
    rng = random.Random(0)
    groups = [[(1, rng.randint(99, 999), rng.randint(1, 99)) for _ in range(size)] for _ in range(4)]
    groups[2][place] = with_bare_sums([groups[2][place - 2 : place]])[0][-1]
    rows, totals = with_bare_sums(groups, is_above)
    assert unlabelled_totals(rows) == totals


def test_a_grand_total_that_counts_its_subtotals_does_not_make_them_data():
    rows, totals = with_bare_sums([[(1, 40 * group + row, row) for row in range(1, 6)] for group in range(3)])
    # The first subtotal is too small to be told from chance.
    assert set(unlabelled_totals(with_bare_sums([rows])[0])) >= {*totals[1:], len(rows)}


def test_a_subtotal_stays_one_though_another_reaches_over_it_by_chance():
    # The fourth subtotal has 180, and so have the 13 rows above it, with another subtotal among them.
    groups = [[(1, 37, 7)] * 8, [(1, 41, 10)] * 6, [(1, 53, 10)] * 6, [(1, 67, 9)] * 20, [(1, 31, 8)] * 7]
    rows, totals = with_bare_sums(groups, is_above=True)
    assert unlabelled_totals(rows) == totals


def test_subtotals_with_no_label_are_bad_rows(cli):
    groups = [[(town, 7 * row + 3, row % 5 * 2.5) for row in range(20)] for town in ("Ayr", "Oban", "Wick")]
    frame = pl.DataFrame(with_bare_sums(groups)[0][:-1], ["town", "income", "amount"], orient="row")
    frame.write_parquet("data.parquet")
    for file in (saved(frame), saved(frame.fill_null(""), "quoted.csv"), "data.parquet"):
        assert says(cli("fit", file, *FIT, code=3).error, "totals ... in column 'income' ... fill in its first cell")


def test_a_level_of_training_may_be_called_total(cli):
    cli("fit", saved(text(town=lambda town: town.replace("Ayr", "Total"))), *FIT, "-o", "m.json")
    header, other, total = ",".join(HEADER) + "\n", "Québec,7,0.5,2025-01-01,0\n", "Total,,0.5,2025-01-01,0\n"
    for rows in (total, other * 5 + total):
        pl.read_csv(saved(header + rows)).write_parquet("data.parquet")
        for file in ("data.csv", "data.parquet"):
            assert cli("predict", "m.json", file).frame.height == rows.count("\n")


def test_a_firm_may_be_called_total(cli, clean_model):
    content = text(town=lambda town: town.replace("Ayr", "Total").replace("Québec", "Total Energies"))
    assert cli("predict", clean_model, saved(content), "--max-drift", "100").frame.height == 60


@pytest.mark.parametrize(
    "last_rows",
    ["Max Weber,,0.5,,0\n", "Total,5,0.5,2025-01-01,0\n" * 12, ",5,0.5,2025-01-01,0\n", "Ayr,90000000,0.5,,19000\n"],
)
def test_last_rows_that_are_no_totals(cli, clean_model, last_rows):
    assert cli("predict", clean_model, saved(text() + last_rows)).frame.height == 60 + last_rows.count("\n")


def test_dates_with_a_short_year_first_are_refused(cli, clean_model):
    year_first, day_first = (text(since=f"{{:{style}}}".format) for style in ("%y-%m-%d", "%d-%m-%y"))
    for command in (["predict", clean_model, saved(year_first)], ["fit", "data.csv", *FIT]):
        assert says(cli(*command, code=3).error, "'since' ... year first ... --date-order")
    assert "year" not in cli("fit", saved(day_first), *FIT).err


@pytest.mark.parametrize("is_short_in_training", [False, True])
def test_a_year_of_two_digits_lies_near_the_training_dates(cli, is_short_in_training):
    def born(style):
        return text(since=lambda date: f"{date - datetime.timedelta(date.toordinal() % 60 * 365 + 11_000):{style}}")

    long, short = saved(born("%Y-%m-%d"), "long.csv"), saved(born("%d-%b-%y"), "short.csv")
    cli("fit", short if is_short_in_training else long, *FIT, "-o", "m.json")
    first, second = (cli("predict", "m.json", data).frame["decision_score"] for data in (long, short))
    assert first.equals(second)


def test_training_dates_that_span_a_century_leave_short_years_in_the_usual_one(cli):
    cli("fit", saved(text(since=lambda date: f"{1900 + date.toordinal() % 121}-06-15")), *FIT, "-o", "m.json")
    short, long = (
        scores("m.json", pl.DataFrame({"town": "Ayr", "income": 5, "rate": 0.5, "since": days}))
        for days in (["15-Jun-49", "15-Jun-50"], ["2049-06-15", "1950-06-15"])
    )
    assert short.tolist() == long.tolist() and short[0] != short[1]


@pytest.mark.parametrize("separator", [" ", ","])
def test_row_names_of_r_may_stand_before_a_column_called_id(cli, separator):
    lines = [['"ID"', '"x"'], *([f'"{row}"', str(100 + row), f"{row}.5"] for row in range(1, 9))]
    with DataFiles((saved("\n".join(map(separator.join, lines))),)).open_table(Log()) as table:
        assert table.first.sample(1).to_dicts() == [{"column_1": "1", "ID": "101", "x": "1.5"}]


def test_where_two_columns_differ_neither_settles_a_third(cli):
    cli("fit", saved(linear_frame(), "training.csv"), "--value", "value", *QUICK, "-o", "m.json")
    rows = "x0;x1;x2\n" + "1.5;1;1\n" * 3 + "1.5;2,5;1\n1.5;2,5;1,234\n"
    assert "--decimal" in cli("predict", "m.json", saved(rows), code=3).error


def test_a_title_of_several_words_does_not_make_spaces_the_separator(cli):
    rows = "List of towns\ntown,kind\n" + "New York City,a\nSalt Lake City,b\nRio de Janeiro,a\n" * 5
    with DataFiles((saved(rows),)).open_table(Log()) as table:
        assert table.names == ["town", "kind"]


@pytest.mark.parametrize("chunk_bytes", [7, 10**6])
def test_files_that_were_joined_lose_each_byte_order_mark(cli, monkeypatch, chunk_bytes):
    monkeypatch.setattr(sources, "CHUNK_BYTES", chunk_bytes)
    rows = linear_frame(60)
    parts = [part.write_csv(include_header=False) for part in rows.iter_slices(20)]
    cli("fit", saved("".join(parts)), "--no-header", *QUICK, "-o", "m.json")
    joined = saved(b"".join(part.encode("utf-8-sig") for part in parts), "joined.csv")
    assert (
        cli("predict", "m.json", joined, "--no-header").out == cli("predict", "m.json", "data.csv", "--no-header").out
    )


@pytest.mark.parametrize("length", [0, 1, 63, 64, 65, 500])
def test_bits_against_plain_masks(length):
    mask = np.random.default_rng(length).random(length) < 0.3
    words, positions = as_bits(mask), np.arange(length)
    assert np.array_equal(are_set(words, positions), mask)
    assert np.array_equal(count_before(words, positions + 1), np.cumsum(mask))
    assert np.array_equal(are_set(one_later(words), positions + 1), mask)
    assert np.array_equal(are_set(after_an_odd_count(words), positions), np.cumsum(mask) % 2)
