"""Workbooks: which sheet is read, and the cells that are not what they seem."""

import io
import struct
import zipfile

import polars as pl
import pytest
import xlsxwriter
import xlwt

from tests.support import QUICK, kinds, linear_frame, saved, says, zipped

FIT = ["--value", "value", *QUICK]
ROWS = linear_frame(60, features=2)
TABLE = [ROWS.columns, *ROWS.rows()]
# What xlwt stores for every formula: an empty text, and no flags.
XLWT_RESULT = b"\3\0\0\0\0\0\xff\xff\0\0"


@pytest.fixture
def model(cli):
    cli("fit", saved(linear_frame(features=2)), *FIT, "-o", "m.json")
    return "m.json"


def workbook(fill, rows=(("x0", "x1", "note"), (1, 2, "a"), (3, 4, "b"), (5, 6, "c"))):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet("Gifts")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        fill(sheet)
    return saved(file.getvalue(), "data.xlsx")


def edited(*changes):
    with zipfile.ZipFile("data.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for old, new in changes:
        assert any(old in part for part in parts.values())
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    return saved(zipped(parts), "edited.xlsx")


def with_sheets(**sheets):
    with xlsxwriter.Workbook("data.xlsx") as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return "data.xlsx"


def ods_text(text, more=""):
    return f'<table:table-cell office:value-type="string"{more}><text:p>{text}</text:p></table:table-cell>'


def ods_number(value, more="", shown=""):
    head = f'office:value-type="float" office:value="{value}"{more}'
    return f"<table:table-cell {head}><text:p>{shown or value}</text:p></table:table-cell>"


def ods(*rows, generator="ODFPY/1.4.1"):
    """Save a sheet whose header is in row 3. A row is the XML of its cells, or that and how often it is repeated."""
    rows = [("<table:table-cell/>", 2), "".join(map(ods_text, ("x0", "x1", "note"))), *rows]
    rows = [row if isinstance(row, tuple) else (row, 1) for row in rows]
    xml = "".join(f'<table:table-row table:number-rows-repeated="{n}">{cells}</table:table-row>' for cells, n in rows)
    xml = f"<table:table-row-group>{xml}</table:table-row-group>"
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<a/>",
        "meta.xml": f"<meta:generator>{generator}</meta:generator>",
        "content.xml": f'<table:table table:name="R&amp;D">{xml}</table:table>',
    }
    return saved(zipped(parts), "data.ods")


def xls(fill, *changes):
    """Save a workbook whose second sheet has a header and a first column."""
    book, file = xlwt.Workbook(), io.BytesIO()
    book.add_sheet("Empty")
    sheet = book.add_sheet("Dons reçus")
    for index, name in enumerate(("x0", "x1", "note")):
        sheet.write(0, index, name)
        sheet.write(index + 1, 0, index)
    fill(sheet)
    book.save(file)
    data = file.getvalue()
    for old, new in changes:
        assert old in data
        data = data.replace(old, new)
    return saved(data, "data.xls")


def test_of_visible_sheets_that_would_do_one_has_to_be_named(cli, model):
    with xlsxwriter.Workbook("data.xlsx") as book:
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Now!$A$2:$A$2"})
        book.add_chartsheet("Chart").set_chart(chart)
        for name, number in (("Old", 1), ("Now", 2), ("Next", 3)):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["x0", number])
            sheet.write_column(0, 1, ["x1", number])
        book.get_worksheet_by_name("Old").hide()
    for flags, number in ((["--sheet", "next"], 3), (["--sheet", "Old"], 1)):
        assert cli("predict", model, "data.xlsx", *flags).frame["x0"].to_list() == [number]
    assert says(cli("predict", model, "data.xlsx", code=3).error, "sheets 'Now' and 'Next' ... --sheet")
    assert "'Chart', 'Old', 'Now', 'Next'" in cli("predict", model, "data.xlsx", "--sheet", "Last", code=3).error
    assert "no cells" in cli("predict", model, "data.xlsx", "--sheet", "Chart", code=3).error


def test_the_sheet_with_the_needed_columns_is_read(cli, model):
    data = with_sheets(Means=[["x0"], [0.1]], Other=[["a", "b", "c"], *TABLE[1:]], New=[["Week 3"], [], *TABLE[:6]])
    assert cli("predict", model, data).frame.height == 5


def test_with_no_column_named_the_one_table_is_read(cli):
    notes = [["Version", 3], ["Sent by", "Accounts"]]
    about = [["Name", "Gaps"], *([name, 0] for name in [*ROWS.columns, *"abcdefgh"])]
    assert cli("fit", with_sheets(Notes=notes, Data=TABLE, About=about), *QUICK, "--json").json["rows"] == 60
    for other in (TABLE[:3], [["a", "b", "c"], *TABLE[1:]]):
        data = with_sheets(Notes=notes, Data=TABLE, More=other)
        assert "sheets 'Data' and 'More'" in cli("fit", data, *QUICK, code=3).error


def test_an_error_cell_is_missing(cli, model):
    workbook(lambda sheet: sheet.write_formula("B3", "=A1:A9", None, "#REF!"))
    spilled = cli("predict", model, edited((b"#REF!", b"#SPILL!")))
    assert says(spilled.err, "#SPILL! ... B3") and spilled.frame["x1"].to_list() == [2, None, 6]


def test_formulas_with_no_stored_value_are_refused(cli, model):
    workbook(lambda sheet: [sheet.write_formula(row, 1, f"=A{row + 1}*2") for row in (1, 2, 3)])
    no_request, as_text = (b' fullCalcOnLoad="1"', b""), (b'"><f>', b'" t="str"><f>')
    zero = b"</f><v>0</v>"
    for changes in (
        [],
        [(zero, b"</f><v/>"), no_request],
        [(zero, b"</f><v>0.0</v>"), no_request],
        [(zero, b"</f>"), as_text, no_request],
        [(zero, b"</f><v></v>"), as_text, no_request],
    ):
        assert says(cli("predict", model, edited(*changes), code=3).error, "'x1' ... 3 formulas ... B2")
    assert cli("predict", model, edited(no_request)).frame["x1"].to_list() == [0, 0, 0]
    workbook(lambda sheet: [sheet.write_formula(row, 1, f"=A{row + 1}-1", None, 2 * row - 2) for row in (1, 2, 3)])
    assert cli("predict", model, "data.xlsx", "--quiet").frame["x1"].to_list() == [0, 2, 4]


def test_such_formulas_stop_only_a_run_that_reads_them(cli, model):
    data = workbook(lambda sheet: sheet.write_column("D1", ["twice", *["=A2*2"] * 60]), TABLE)
    assert cli("predict", model, data).frame["twice"].null_count() == 60
    assert "'twice'" in cli("predict", model, data, "--top", "1", "--per", "twice", code=3).error
    assert says(cli("fit", data, *FIT, code=3).error, "'twice' ... formulas ... --ignore")
    for flags in (["--ignore", "twice"], ["--features", "x0,x1"]):
        assert list(kinds(cli("fit", data, *FIT, *flags, "--json").json)) == ["x0", "x1"]


def test_a_merged_text_counts_on_each_row_and_a_merged_number_on_no_other(cli, model):
    merged = cli("predict", model, workbook(lambda sheet: sheet.merge_range("C2:C3", "both")))
    assert merged.frame["note"].to_list() == ["both", "both", "c"] and "C2" in merged.err
    passed_on = cli("predict", model, workbook(lambda sheet: sheet.merge_range("C2:C3", 7)))
    assert passed_on.frame["note"].to_list() == ["7", "b", "c"]
    data = workbook(lambda sheet: sheet.merge_range("B3:B4", 7))
    assert says(cli("predict", model, data, code=3).error, "'x1' ... merged ... B3")


@pytest.mark.parametrize("options", [{}, {"date_1904": True}])
def test_durations_are_days_and_times_of_day_are_no_dates(cli, model, options):
    columns = {
        "[h]:mm": ([0.25, 4000.5], [0.25, 4000.5]),
        "mm:ss": ([0, 0.03125], [0, 0.03125]),
        'd "days" h:mm': ([0.5, 2.25], [0.5, 2.25]),
        "h:mm": ([0.5, 1.125], [0.5, 1.125]),
        "[$-409]h:mm AM/PM": ([0, 0.6875], ["00:00:00", "16:30:00"]),
        "yyyy-mm-dd": ([36526 - 1462 * len(options)] * 2, ["2000-01-01"] * 2),
    }
    with xlsxwriter.Workbook("data.xlsx", options) as book:
        sheet = book.add_worksheet()
        for index, (code, (values, _)) in enumerate({"0": ([1, 2], 0), "0.0": ([3, 4], 0), **columns}.items()):
            sheet.write_column(0, index, [f"x{index}", *values], book.add_format({"num_format": code}))
    found = cli("predict", model, "data.xlsx").frame[:, 2:8]
    assert [cells.to_list() for cells in found] == [expected for _, expected in columns.values()]


def test_a_sheets_text_cells_have_their_own_decimal_mark(cli, model):
    rows = [("x0", "x1"), (2.375, "0,5"), ("2,375", 0.5)]
    first, second = cli("predict", model, workbook(lambda _: None, rows)).out.splitlines()[1:]
    assert first == second and first.startswith("2.375,0.5,")
    for text in ("2,375", "2.375"):
        data = workbook(lambda _: None, [rows[0], (1, 1), (text, 0.5)])
        assert says(cli("predict", model, data, code=3).error, "A3 ... 2375 ... --decimal")
        cli("predict", model, data, "--decimal", ".")
    cli("predict", model, workbook(lambda _: None, [("x0", "x1", "seats"), (2.375, 1.125, "1,234")]), "--strict")


def test_a_stray_cell_far_from_the_table_is_refused(cli, model):
    data = workbook(lambda sheet: [sheet.write("A40000", "x"), sheet.write("BAA2", "x")])
    assert says(cli("predict", model, data, code=3).error, "'Gifts' ... BAA40000 ... limit")
    workbook(lambda sheet: sheet.write("BAA40000", "x"))
    assert cli("predict", model, edited((b' t="s"><v>6</v></c>', b' s="0"/>'))).frame.height == 3


def test_a_message_counts_a_sheets_rows(cli, model):
    rows = [("x0", "x1", "note"), (1, 2, "one\ntwo\nthree"), (3, "many", "b")]
    assert says(cli("predict", model, workbook(lambda _: None, rows), code=3).error, "data.xlsx, row 3 ... 'x1'")


def test_a_list_in_a_sheet_gives_no_other_column_a_decimal_comma(cli, model):
    rows = [("x0", "x1", "sizes"), (2.375, "1.5", "1,2"), (1.25, "2.5", "3,4")]
    scored = cli("predict", model, workbook(lambda _: None, rows), "--strict").frame
    assert scored.select("x0", "x1", "sizes").rows() == [(2.375, 1.5, "1,2"), (1.25, 2.5, "3,4")]


def test_a_written_sheet_loses_no_digit(cli, model):
    texts = ["0.12345678901234567891", "1e-400", "0.30000000000000004", "2.50"]
    cli(
        "predict", model, saved(linear_frame(4).with_columns(share=pl.Series(texts))), "--keep", "share", "-o", "o.xlsx"
    )
    with zipfile.ZipFile("o.xlsx") as archive:
        xml = archive.read("xl/worksheets/sheet1.xml").decode()
    for cell in (f"<t>{texts[0]}<", f"<t>{texts[1]}<", f"<v>{texts[2]}<", "<v>2.5<"):
        assert cell in xml


def test_an_ods_sheet_has_the_same_size_limit(cli, model):
    gap = '<table:table-cell table:number-columns-repeated="1000"/>'
    rows = ods_number(1) * 2 + gap, (gap, 39_995)
    assert cli("predict", model, ods(*rows)).frame.height == 1
    for stray in (ods_number(1), '<table:table-cell table:formula="of:=1"/>'):
        assert says(cli("predict", model, ods(*rows, gap + stray), code=3).error, "'R&D' ... ALM40000 ... 30,000,000")


def test_merged_cells_of_an_ods(cli, model):
    merged, covered = ' table:number-rows-spanned="2"', "<table:covered-table-cell/>"
    both = ods_number(1, ' table:number-columns-repeated="2"')
    data = ods(both + ods_text("both", merged), both + covered, both + ods_text("c"))
    assert cli("predict", model, data).frame["note"].to_list() == ["both", "both", "c"]
    data = ods((both, 3), ods_number(1) + ods_number(7, merged), ods_number(2) + covered)
    assert says(cli("predict", model, data, code=3).error, "'x1' ... merged ... B7")


def test_a_text_box_of_an_ods_is_no_part_of_its_cell(cli, model):
    shape = '<draw:custom-shape draw:name="a"><text:p>See me</text:p><draw:enhanced-geometry/></draw:custom-shape>'
    box = '<draw:frame draw:name="b"><draw:text-box><text:p>Check</text:p></draw:text-box></draw:frame>'
    shapes = shape, box, f'<draw:g><draw:line draw:name="c"/><draw:g>{shape}</draw:g>{box}</draw:g>'
    cells = (ods_text("north").replace("</table:", f"{each}</table:") for each in shapes)
    data = ods(*(ods_number(1) * 2 + cell for cell in cells))
    assert cli("predict", model, data).frame["note"].to_list() == ["north"] * 3


def test_errors_of_an_ods_are_missing(cli, model):
    formula = ' table:formula="of:=SQRT(-1)"'
    libre_office = ods_text("Err:502", f'{formula} office:string-value="" calcext:value-type="error"')
    cells = ods_number(2), ods_number(0, formula, "#N/A"), libre_office, ods_number(0, formula, "#DIV/0!")
    scored = cli("predict", model, ods(*(ods_number(1) + cell for cell in cells)))
    assert scored.frame["x1"].to_list() == [2, None, None, None] and says(
        scored.err, "2 error cells ... Err:502 ... B6"
    )


def test_formulas_of_an_ods_need_a_stored_value(cli, model):
    one, formula = ods_number(1), ' table:formula="of:=[.A4]-1"'
    for cell in (f"<table:table-cell{formula}/>", ods_number(0, formula)):
        assert says(cli("predict", model, ods((one + cell, 2)), code=3).error, "'x1' ... 2 formulas ... B4")
    zero, empty_text = one + ods_number(0, formula), f"{one}<table:table-cell{formula}><text:p/></table:table-cell>"
    assert cli("predict", model, ods(zero, empty_text, generator="LibreOffice/7.4")).frame["x1"].to_list() == [0, None]
    assert cli("predict", model, ods(zero, one + ods_number(2, formula))).frame["x1"].to_list() == [0, 2]


def test_times_of_an_ods_are_read(cli, model):
    time = '<table:table-cell office:value-type="time" office:time-value="{}"/>'.format
    pairs = ("PT36H00M00S", "PT09H30M00S"), ("-PT06H00M00S", "PT00H00M01S"), ("P2DT12H", "PT23H59M59S")
    found = cli("predict", model, ods(*(ods_number(1) + time(length) + time(clock) for length, clock in pairs))).frame
    assert found.select("x1", "note").rows() == [(1.5, "09:30:00"), (-0.25, "00:00:01"), (2.5, "23:59:59")]


def test_merged_cells_of_an_xls(cli, model):
    data = xls(lambda sheet: [sheet.write(1, 1, 5), sheet.write_merge(1, 2, 2, 2, "both"), sheet.write(3, 2, "c")])
    assert cli("predict", model, data).frame["note"].to_list() == ["both", "both", "c"]
    data = xls(lambda sheet: sheet.write_merge(2, 3, 1, 1, 7))
    assert says(cli("predict", model, data, code=3).error, "'x1' ... merged ... B3")


def test_errors_of_an_xls_are_missing(cli, model):
    def fill(sheet):
        sheet.row(1).set_cell_error(1, "#N/A!")
        sheet.row(2).set_cell_error(1, "#REF!")
        sheet.write(3, 1, xlwt.Formula("1/0"))
        sheet.write(1, 2, True)

    scored = cli("predict", model, xls(fill, (XLWT_RESULT, b"\2\0\7\0\0\0\xff\xff\0\0")))
    assert scored.frame["x1"].null_count() == 3 and says(scored.err, "2 error cells ... #REF! ... B3")


def test_formulas_of_an_xls_need_a_stored_value(cli, model):
    def fill(sheet):
        for row in (1, 2, 3):
            sheet.write(row, 1, xlwt.Formula(f"A{row + 1}*2"))

    for result in (XLWT_RESULT, struct.pack("<dH", 0, 0), struct.pack("<dH", 0, 2)):
        assert says(cli("predict", model, xls(fill, (XLWT_RESULT, result)), code=3).error, "'x1' ... 3 formulas ... B2")
    assert cli("predict", model, xls(fill, (XLWT_RESULT, struct.pack("<dH", 2, 2)))).frame["x1"].to_list() == [2] * 3


def test_times_of_an_xls_are_read(cli, model):
    def fill(sheet):
        for column, code in ((1, "[h]:mm:ss.0"), (2, "h:mm")):
            sheet.write(1, column, 0.25, xlwt.easyxf(num_format_str=code))

    assert cli("predict", model, xls(fill)).frame.select("x1", "note").row(0) == (0.25, "06:00:00")


def test_a_cut_off_xls_and_any_xlsb_are_refused(cli, model):
    with open(xls(lambda _: None), "rb") as file:
        assert "damaged" in cli("predict", model, saved(file.read(2_000), "cut.xls"), code=3).error
    data = saved(zipped({"[Content_Types].xml": "<Types/>", "xl/workbook.bin": b"\x83\x01\0"}), "data")
    assert says(cli("predict", model, data, code=3).error, ".xlsb ... Save it as .xlsx")


def test_outcomes_come_from_the_sheet_that_has_them(cli):
    rows = ROWS.with_row_index("id")
    people, gifts = ([part.columns, *part.rows()] for part in (rows.drop("value"), rows.select("id", "value")))
    data, late = saved(rows.drop("value")), ["--outcomes", with_sheets(People=people, Gifts=gifts), "--on", "id"]
    for command in (["fit", data, *FIT, "-o", "m.json"], ["evaluate", "m.json", data]):
        assert "read 'Gifts'" in cli(*command, *late).err
    with_sheets(Old=gifts, New=gifts)
    error = cli("evaluate", "m.json", data, *late, code=3).error
    assert says(error, "'Old' ... 'New' ... file of its own") and "--sheet" not in error
