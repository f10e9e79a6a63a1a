import csv
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from ppmle import DataError
from ppmle.data import DataWarning, formats, read_table
from ppmle.model_file import load_model
from ppmle.table import origin_of

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.data.DataWarning")

CLEAN = "town,x,n\nAyr,1250.5,1\nNew Ely,-0.125,0\nRye,0.1,7\n"
EXPECTED = {"town": ["Ayr", "New Ely", "Rye"], "x": [1250.5, -0.125, 0.1], "n": [1, 0, 7]}
WRITE_TABLE = '"town" "x" "n"\n"1" "Ayr" 1250.5 1\n"2" "New Ely" -0.125 0\n"3" "Rye" 0.1 7\n'
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return write_and_read


def assert_clean(table):
    assert {name: table[name].tolist() for name in EXPECTED} == EXPECTED
    assert table.shape == (3, 3)
    assert (table.x.dtype, table.n.dtype) == (np.float64, np.int64)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "thousands spaces": EUROPEAN.replace("1250", "1\N{NARROW NO-BREAK SPACE}250"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Towns, by size\n" + CLEAN,
    "padded title": "Towns;;\nYear;2024;\n;;\n" + EUROPEAN,
    "wide title block": "made,by,Ann\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\nRye", "\n\n,,\n  \nRye") + "\n\n",
    "names": CLEAN.replace("town,x,n", " TOWN , X,N "),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "footnote": CLEAN + "\nSource: the census\n",
    "row numbers": pd.DataFrame(EXPECTED).to_csv(),
    "row numbers of a subset": pd.DataFrame(EXPECTED, index=[7, 2, 40]).to_csv(),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "write.table": WRITE_TABLE,
    "write.table with commas": WRITE_TABLE.replace(" ", ",").replace("w,E", "w E"),
    "write.table, bare": "town\tx\tn\n2\tAyr\t1250.5\t1\n5\tNew Ely\t-0.125\t0\n9\tRye\t0.1\t7\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_untidy_text_reads_as_the_clean_file(read, form):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize("content", ["x\n0,5\n12,25\n", "Our own shares\nx\n0.5\n12.25\n"])
def test_a_single_column(read, content):
    assert read(content).x.tolist() == [0.5, 12.25]


def test_floats_and_long_identifiers_keep_every_digit(read):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200) * 1e-3})
    frame["id"] = 2**60 + np.arange(200)
    assert read(frame.to_csv(index=False)).to_dict("list") == frame.to_dict("list")


def test_binary_formats(tmp_path):
    frame = pd.DataFrame(EXPECTED).astype({"n": "int8"})
    frame.to_excel(tmp_path / "a.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    frame.set_index("town").to_parquet(tmp_path / "a.parquet")
    frame.to_stata(tmp_path / "a.dta", write_index=False, value_labels={"n": {0: "no", 1: "yes"}})
    for name in ("a.XLSX", "a.parquet", "a.dta"):
        assert_clean(read_table(tmp_path / name))


def test_excel_sheets_errors_and_numbers_typed_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in [("x", "y"), (1.234, 1), ("2,5", "#DIV/0!"), (3, 2)]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(DataWarning, match="Read the sheet 'Data'"):
        assert len(read_table(tmp_path / "a.xlsx")) == 3
    book.active.append([2024])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match=r"'Sheet', 'Data'.*--sheet"):
        read_table(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", sheet="Data")
    assert table.x.tolist() == [1.234, 2.5, 3]
    with pytest.raises(DataError, match=r"row 3 of a.xlsx has '#DIV/0!'"):
        table["y"]


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [
        ("x;y\n1.234;1\n", 1.234, 1234),
        ("x\ty\n1,234\t1\n", 1234, 1.234),
        ("x\n1,234\n", 1234, 1.234),
    ],
)
def test_an_ambiguous_mark_is_refused_and_the_option_settles_it(read, content, point, comma):
    with pytest.raises(DataError, match=r"column 'x', row 2 .* ambiguous.*--decimal"):
        read(content)
    assert read(content, decimal=".").x[0] == point
    assert read(content, decimal=",").x[0] == comma


def test_a_point_in_a_comma_separated_file_is_a_decimal_point(read):
    assert read("x,y\n1.234,1\n").x[0] == read("x\n1.234\n").x[0] == 1.234
    assert read('x,y\n0.5,"1,234"\n').y[0] == 1234  # another column settles the mark


def test_a_stray_word_names_its_row_only_when_the_column_is_used(read):
    content = "Title\nx,y\n1,1\n\n2,about 2\n3,3\n"
    table = read(content)
    assert table.x.tolist() == [1, 2, 3]
    assert "about 2" in repr(table)
    for use in (lambda: table.Y, lambda: table[["x", "y"]], lambda: table[table.x > 1]["y"]):
        with pytest.raises(DataError, match=r"row 5 of data.csv has 'about 2'"):
            use()
    assert read(content, skip_rows=[5]).y.tolist() == [1, 3]
    assert read(content, text=["Y"]).y.tolist() == ["1", "about 2", "3"]
    with pytest.raises(DataError, match=r"row 2 of data.csv has 'oops'"):
        read("x\noops\n1\n2\n")["x"]


def test_missing_values_are_kept_and_na_is_a_label_among_labels(read):
    table = read("land,x,ok\nNA,NA,TRUE\nZA,.,false\nZM,2,true\n")
    assert table.land.tolist() == ["NA", "ZA", "ZM"]
    assert table.x.isna().tolist() == [True, True, False]
    assert table.ok.tolist() == [1, 0, 1]


def test_every_row_left_out_is_reported(read):
    with pytest.warns(DataWarning) as caught:
        table = read("Title\nx,y\n1,1\n\n2,\n3,3\n4,4\nNote\n", drop_missing=True, skip_rows=[6])
    assert table.x.tolist() == [1, 4]
    notes = origin_of(table).notes
    assert sorted(note[-6:] for note in notes) == [f"row {row}." for row in (1, 4, 5, 6, 8)]
    assert [str(one.message) for one in caught] == [f"data.csv: {note}" for note in notes]


def test_a_built_in_model_on_the_users_own_column(read):
    content = "x,Share\n7,0.2\n\n8,0.5\n9,1.5\n"
    table = read(content, columns={"x": "share"})
    assert table.to_dict("list") == {"x": [0.2, 0.5, 1.5]}
    with pytest.raises(DataError, match=r"'1.5' in row 5 of data.csv.*below 1"):
        load_model("beta").build(table)
    assert read(content, columns={"y": "x"}, keep=["y"]).to_dict("list") == {"y": [7, 8, 9]}


def test_a_table_is_still_a_dataframe(read):
    table = read(CLEAN)
    assert table.get("absent") is None
    assert not hasattr(table, "absent")
    assert "TOWN" in table
    assert table.groupby("town").x.sum()["Rye"] == 0.1
    assert table.merge(table, on="town").pivot_table(index="town").shape == (3, 4)
    with pytest.raises(DataError, match="any of 'ab', 'AB'"):
        read("ab,AB\n1,2\n")["Ab"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows of data"),
        ("1,2,3\n4,5,6\n", {}, "--header-row"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", {}, "--decimal"),
        ("x,y\n1,5,2\n2,5,3\n", {}, "--decimal"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "Row 3 .* more cells"),
        ("x,y\n" + "1,2\n" * 300 + "3,4,5\n", {}, "line 302"),
        ('x,y\n1,2\n"3,4\n', {}, "cannot be read as CSV"),
        ("x,x\n1,2\n", {}, "more than one column named 'x'"),
        (CLEAN + "Total,1250.475,8\n", {}, "--skip-rows 5"),
        ("x\né\n".encode("cp1252"), {}, "--encoding"),
        (CLEAN.encode("utf-16-le"), {}, "--encoding"),
        (CLEAN, {"encoding": "klingon"}, "not an encoding"),
        (CLEAN, {"columns": {"y": "z"}}, "'town', 'x', 'n'"),
        (CLEAN, {"skip_rows": [9]}, "rows 1 to 4"),
        (CLEAN, {"header_row": 0}, "no such row"),
        (CLEAN, {"decimal": ";"}, "decimal must be"),
        (CLEAN, {"name": "a.sav"}, r"\.xlsx"),
        (CLEAN, {"name": "a.xlsx"}, "cannot be read as Excel"),
        (CLEAN, {"name": "a.parquet"}, "cannot be read as Parquet"),
        (CLEAN, {"name": "a.dta"}, "cannot be read as Stata"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


def test_options_for_unusual_files(read):
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(read("a,b,c\n" + CLEAN, header_row=2))
    assert read("x  y\n1 2\n", separator=" ").y[0] == 2


def test_limits_are_checked_before_parsing(tmp_path, read, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as huge:
        huge.truncate(formats.MAX_BYTES + 1)
    with pytest.raises(DataError, match="the limit is 500,000,000"):
        read_table(tmp_path / "huge.csv")
    with pytest.raises(DataError, match="6,000 columns"):
        read("x," * 5999 + "x\n" + "1," * 5999 + "1\n")
    monkeypatch.setattr(formats, "MAX_EXCEL_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 20_000)
    with pytest.raises(DataError, match="20,000 bytes"):
        read_table(tmp_path / "a.xlsx")


def test_cells_come_through_as_pythons_csv_module_wrote_them(tmp_path):
    cells = [
        "1",
        "-2.50",
        "",
        "4 ",
        "NA",
        "a b",
        "a,b",
        'say "x"',
        "年",
        "two\nlines",
        "007",
        "1e3",
    ]
    rng, path = np.random.default_rng(0), tmp_path / "data.csv"
    for _ in range(50):
        rows = [["x", "y", "z"], *rng.choice(cells, (4, 3)).tolist()]
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        grid = formats.read_delimited(path, encoding="utf-8", separator=",", decimal=None)
        assert grid.cells.to_numpy().tolist() == rows


@pytest.mark.parametrize("name", ["towns.xls", "towns.ods"])
def test_older_and_open_workbooks(name):
    assert_clean(read_table(Path(__file__).with_name(name)))


def test_a_workbooks_whole_numbers_and_dates_are_as_shown(tmp_path):
    frame = pd.DataFrame({"x": [1, 2], 2024: [7, 8], "day": pd.to_datetime(["2001", "2002"])})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    table = read_table(tmp_path / "a.xlsx", text=["2024"])
    assert table["2024"].tolist() == ["7", "8"]
    assert table["day"].dt.year.tolist() == [2001, 2002]
    frame[["x", "day"]].head(0).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(DataError, match="no rows of data"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize("top", ["Survey\nTown;x", '"Survey"\n"Town";"x"', "Survey\n\nTown;x"])
def test_a_title_one_cell_short_is_not_taken_for_rs_header(read, top):
    assert read(f"{top}\nAyr;0,25\nEly;0,5\n").to_numpy().tolist() == [["Ayr", 0.25], ["Ely", 0.5]]


def test_nor_is_a_title_above_years(read):
    assert read("Survey\nTown;2024\nAyr;1\nEly;2\n", header_row=2)["2024"].tolist() == [1, 2]


def test_named_rows_from_r_stay_as_labels(read):
    assert read('"x"\n"Ayr" 1.5\n"Ely" 2\n').to_dict("list") == {
        "column 1": ["Ayr", "Ely"],
        "x": [1.5, 2],
    }


def test_stata_dates_and_strings_are_as_stored(tmp_path):
    days = pd.to_datetime(["1961-01-01", "1962-01-01"])
    frame = pd.DataFrame({"year": days, "quarter": days, "day": days, "code": ["038", "39"]})
    kinds = {"year": "ty", "quarter": "tq", "day": "td"}
    frame.to_stata(tmp_path / "a.dta", write_index=False, convert_dates=kinds)
    assert read_table(tmp_path / "a.dta").to_dict("list") == {
        "year": [1961, 1962],
        "quarter": [4, 8],
        "day": [366, 731],
        "code": ["038", "39"],
    }


def test_parquet_columns_are_as_stored(tmp_path):
    columns = {
        "code": ["038", "38", "1"],
        "id": [2**60, None, 2**60 + 1],
        "count": [1, None, 2],
        "flag": [True, None, False],
        "price": [Decimal("1.25"), None, Decimal("2")],
        "blob": [b"\xff", None, b"a"],
        "tags": [[1], [], None],
    }
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    for name in ("code", "id", "count", "flag", "price", "blob"):
        assert table[name].dropna().tolist() == [x for x in columns[name] if x is not None]
    assert set(table.dtypes[["count", "flag", "price"]]) == {np.dtype(float)}
    pd.DataFrame(EXPECTED).set_index("town", drop=False).to_parquet(tmp_path / "b.parquet")
    assert_clean(read_table(tmp_path / "b.parquet"))


@pytest.mark.parametrize(
    "ids", [(2**60, "", 2**60 + 1), (10**22, "", 10**22 + 1), ("038", "", "38"), ("038", "38")]
)
def test_identifiers_never_run_together(read, ids):
    table = read("id,x\n" + "".join(f"{one},1\n" for one in ids))
    assert table["id"].dropna().astype(str).tolist() == [str(x) for x in ids if x != ""]
    assert read("month,x\n01,1\n02,1\n").month.tolist() == [1, 2]


@pytest.mark.parametrize(
    "label", ["Overall", "MEAN:", "Gesamt", "Total (n=5)", "Total, N = 5", "All sites", "合计"]
)
def test_a_summary_row_is_refused_by_its_label(read, label):
    with pytest.raises(DataError, match="--skip-rows 5"):
        read(f'{CLEAN}"{label}",9,9\n')
    with pytest.raises(DataError, match="--skip-rows 5,6"):
        read(f'{CLEAN}"{label}",9,9\nStd. dev.,1,1\n')


@pytest.mark.parametrize("label", ["Total cholesterol", "Mean age", "SD", "Allentown"])
def test_a_label_that_only_resembles_a_summary_is_an_observation(read, label):
    assert len(read(f"{CLEAN}{label},9,9\n")) == 4


@pytest.mark.parametrize("kind", ["sum", "mean"])
def test_a_summary_row_is_refused_by_its_arithmetic(read, kind):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.gamma(2, 50, 12).round(1), "y": rng.gamma(2, 9, 12).round(2)})
    assert len(read(frame.to_csv(index=False))) == 12
    frame.loc[12] = frame.agg(kind).round(2)
    with pytest.raises(DataError, match=f"Row 14 .* the {kind}s .*--skip-rows 14"):
        read(frame.assign(town=[*"abcdefghijkl", "Yhteensä"]).to_csv(index=False))


def test_small_counts_that_happen_to_add_up_are_observations(read):
    assert len(read("x\n0\n1\n1\n0\n1\n3\n")) == len(read("x\n1\n2\n3\n4\n5\n3\n")) == 6
