import numpy as np
import pandas as pd
import pytest

from torchmlpr import InputError
from torchmlpr.data import large, load_dataset, read_table

CLEAN = "day,Größe,site\n2021-03-01,1234.5,north\n2021-03-14,,None\n2021-04-02,-0.25,süd\n"
EXPECTED = {
    "day": [pd.Timestamp(day) for day in ("2021-03-01", "2021-03-14", "2021-04-02")],
    "Größe": pytest.approx([1234.5, np.nan, -0.25], nan_ok=True),
    "site": ["north", "None", "süd"],
}


def with_days(*days):
    return CLEAN.replace("2021-03-01", days[0]).replace("2021-03-14", days[1]).replace("2021-04-02", days[2])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("ö", "o\u0308").replace("ü", "u\u0308").replace("north", "north\u00a0"),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        CLEAN.replace("1234.5", '"1,234.5"').replace("-0.25", "−0.25"),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        CLEAN.replace("site\n", "site\n---,-,[-]\n"),
        "Growth trial, 2021\n\n" + CLEAN,
        "Growth trial,,\n# by plot, site, and day\n" + CLEAN,
        with_days("01/03/2021", "14/03/2021", "02/04/2021"),
        with_days("3/1/21", "3/14/21", "4/2/21"),
        with_days("1 Mar 2021", "14-Mar-2021", '"April 2, 2021"'),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    assert read(content).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause", "option", "expected"),
    [
        ("a,b\n01/02/2021,1\n", "dayfirst", {"dayfirst": True}, pd.Timestamp("2021-02-01")),
        ('a,b\n"1,234",1\n', "decimal", {"decimal": "point"}, 1234),
        ("1,2,3\n4,5,6\n", "header", {"header": False}, 1),
        ("a,b\n1,1\n2,1\nn/k,1\n", 'Column "a", row 4: "n/k" is not a number', {"missing": ["n/k"]}, 1),
        ("a,b\n1,1\n2,1\n2b,1\n", "categories", {"categories": ["a"]}, "1"),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, content, cause, option, expected):
    with pytest.raises(InputError, match=cause):
        read(content)
    assert read(content, **option).iloc[0, 0] == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", 'more than one column is called "a"'),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Row 4 .* more cells"),
        ("a,b\n2021-01-01,1\n2021-01-02,1\n2021-02-30,1\n", "row 4.* not a date"),
    ],
)
def test_a_broken_file_is_explained(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "first"), [("x\n1,5\n2,25\n", 1.5), ("wind speed\n3\n4\n", 3), ("site\nNew York\nOslo\n", "New York")]
)
def test_a_single_column_is_not_split(read, content, first):
    assert read(content).iloc[0].tolist() == [first]


def test_columns_padded_with_both_spaces_and_tabs(read):
    assert read('1.5   8\t"a b"\n2.5   4\t"c"\n', header=False).iloc[0].tolist() == [1.5, 8, "a b"]


def test_years_can_name_columns(read):
    assert read("land,2019,2020,2021\nA,1,2,4\nB,3,1,1\n")["2020"].tolist() == [2, 1]


def test_the_co2_record_has_its_dates_gaps_and_credit():
    co2 = load_dataset("co2")
    assert (len(co2.table), co2.table.co2.count()) == (2284, 2225)
    assert co2.table.iloc[0].tolist() == [pd.Timestamp("1958-03-29"), 316.1]
    assert "Keeling" in co2.credit


@pytest.mark.parametrize(("name", "shape"), [("diabetes", (442, 11)), ("linnerud", (20, 6)), ("iris", (150, 5))])
def test_scikit_learns_sets(name, shape):
    dataset = load_dataset(name)
    assert dataset.table.shape == shape
    assert dataset.targets[-1] == dataset.table.columns[-1]


def assert_clean(table, names=tuple(EXPECTED)):
    assert table.to_dict("list") == dict(zip(names, EXPECTED.values(), strict=True))


def test_every_format_reads_alike(read, tmp_path):
    clean = read(CLEAN)
    clean.to_csv(tmp_path / "t.tsv.gz", sep="\t", index=False)
    clean.to_csv(tmp_path / "numbered.csv")
    clean.to_parquet(tmp_path / "t.parquet")
    clean.set_index("day").to_parquet(tmp_path / "indexed.parquet")
    clean.to_excel(tmp_path / "t.xlsx", index=False)
    with pd.ExcelWriter(tmp_path / "titled.xlsx") as book:
        clean.to_excel(book, startrow=2, startcol=1)
        book.sheets["Sheet1"]["A1"] = "Growth trial"
    (tmp_path / "parts").mkdir()
    clean[:2].to_parquet(tmp_path / "parts/a.parquet")
    clean[2:].to_parquet(tmp_path / "parts/b.parquet")
    for name in ("t.tsv.gz", "numbered.csv", "t.parquet", "indexed.parquet", "t.xlsx", "titled.xlsx", "parts"):
        assert_clean(read_table(tmp_path / name))


def test_a_workbook_says_which_sheet_it_read(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"a": [1]}).to_excel(book, sheet_name="notes", index=False)
        read(CLEAN).to_excel(book, sheet_name="2020", index=False)
    with pytest.warns(UserWarning, match='"notes", not "2020"'):
        read_table(tmp_path / "t.xlsx")
    assert_clean(read_table(tmp_path / "t.xlsx", sheet="2020"))
    with pytest.raises(InputError, match='Did you mean "notes"'):
        read_table(tmp_path / "t.xlsx", sheet="note")


def test_arrays_as_numpy_saves_them(tmp_path, rng):
    values = rng.standard_normal((6, 3)) * [1, 1e-20, 1e20]
    np.save(tmp_path / "a.npy", values.astype(">f8"))
    np.savetxt(tmp_path / "a.txt", values, header="Made by a script\nu v w")
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header="u,v,w")
    pd.DataFrame(values).to_csv(tmp_path / "b.csv")
    for name, first in (("a.npy", "column1"), ("a.txt", "u"), ("a.csv", "u"), ("b.csv", "0")):
        table = read_table(tmp_path / name)
        assert (table.columns[0], table.to_numpy().tolist()) == (first, values.tolist())


@pytest.mark.parametrize("name", ["t.npy", "t.xlsx", "t.parquet", "t.csv.gz", "t.pkl", "t.xls"])
def test_a_file_that_is_not_what_its_name_says(name, tmp_path):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path / name)


def test_a_pickle_inside_an_array_is_not_opened(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="cannot be read as a NumPy array"):
        read_table(tmp_path / "a.npy")


def test_a_missing_header_is_noticed_and_said(read):
    with pytest.warns(UserWarning, match="data.header=true"):
        assert_clean(read(CLEAN.partition("\n")[2]), ["column1", "column2", "column3"])


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("400,402,404,406,408\n.3,.1,.5,.2,.1\n.2,.2,.6,.1,.1\n", ["400", "402", "404", "406", "408"]),
        ("land,2020\nA,1.5\nB,3\n", ["land", "2020"]),
        ("#,a\n1,5\n2,7\n", ["#", "a"]),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n', ["a", "b"]),
        ("a;b\n1;2;\n3;4;\n", ["a", "b"]),
    ],
)
def test_unusual_headers(read, content, names):
    assert list(read(content).columns) == names


def test_categories_in_another_letter_case_are_merged_unless_named(read):
    content = "site,y\nNorth,1\nnorth ,2\nNORTH,3\nnorth,4\nNA,5\n"
    with pytest.warns(UserWarning, match="letter case"):
        assert read(content).site.fillna("").tolist() == ["north"] * 4 + [""]
    assert read(content, categories=["site"]).site.nunique() == 3
    assert read("land,y\nNA,1\nDE,2\nFR,3\n").land.tolist() == ["NA", "DE", "FR"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["1 234 567,5 €", "2,25 €"], [1234567.5, 2.25]),
        (["12.5%", "0"], [12.5, 0]),
        (["-999.0", "#DIV/0!", "3"], [np.nan, np.nan, 3]),
    ],
)
def test_numbers_as_spreadsheets_show_them(read, cells, expected):
    found = read("a\tb\n" + "".join(f"{cell}\t1\n" for cell in cells), missing=[-999])
    assert found.a.tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    "spelling",
    [
        *("1960-04", "1960/04", "1960/4/1", "04/1960", "Apr-60", "April 1960", "1960 Apr", "1960M04", "1960Q2"),
        *("Q2 1960", "1st April 1960", "01-Apr-60", "01APR1960", "Fri, 1 Apr 1960", "1.4.1960", "01/04/60"),
        *("1960-04-01T00:00:00Z", "1960-04-01 02:00+02:00", "1/4/1960 12:00 AM"),
    ],
)
def test_the_usual_spellings_of_a_date(read, spelling):
    assert read(f"day\ty\n{spelling}\t1\n", dayfirst=True).day.tolist() == [pd.Timestamp("1960-04-01")]


def test_a_bad_cell_is_named_by_its_row_whichever_parser_read_it(read):
    rows = ["a,b", *(f"{i},x" for i in range(300)), "oops,x"]
    for text, row in (("\n".join(rows), 302), ("\n".join([*rows[:250], "", *rows[250:]]), 303)):
        with pytest.raises(InputError, match=f'row {row}: "oops"'):
            read(text)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",0\n0,1.5\n1,2.5\n", {"0": [1.5, 2.5]}),
        (",a\n7,1.5\n2,2.5\n", {"a": [1.5, 2.5]}),
        (",y\n1990,1.5\n1995,7\n", {"column1": [1990, 1995], "y": [1.5, 7]}),
        ("x,tags\n1,a|b\n2,c|d\n3,e|f\n", {"x": [1, 2, 3], "tags": ["a|b", "c|d", "e|f"]}),
        ("Time (s)  Temp (C)\n1  20\n2  21\n", {"Time (s)": [1, 2], "Temp (C)": [20, 21]}),
        ("a b\n1,5 2,5\n3,5 4,25\n", {"a": [1.5, 3.5], "b": [2.5, 4.25]}),
        (
            '"mpg" "cyl"\n"Mazda RX4" 21 6\n"Fiat" 32 4\n',
            {"column1": ["Mazda RX4", "Fiat"], "mpg": [21, 32], "cyl": [6, 4]},
        ),
        ("day\n05 Jan 2021\n06 Jan 2021\n", {"day": list(pd.to_datetime(["2021-01-05", "2021-01-06"]))}),
        ("month;y\n01.2020;1,5\n12.2020;2\n", {"month": list(pd.to_datetime(["2020-01", "2020-12"])), "y": [1.5, 2]}),
        ("price\n12,50 €\n3,00 €\n", {"price": [12.5, 3]}),
        ("Sales report, 2020\n\nx,y\n1,2\n3,4\n5,6\n", {"x": [1, 3, 5], "y": [2, 4, 6]}),
        (",Title,\n,x,y\n,1,2\n,3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ('"Temp\n(C)",y\n1,2\n3,4\n', {"Temp (C)": [1, 3], "y": [2, 4]}),
        ("a,b\n1.0D+02,1\n2.5D-01,2\n", {"a": [100, 0.25], "b": [1, 2]}),
        ("a;b\n1.200;1,5\n950;2,5\n", {"a": [1200, 950], "b": [1.5, 2.5]}),
    ],
)
def test_layouts_that_invite_a_misreading(read, content, expected):
    assert read(content).to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a;b\n1.200;3\n950;7\n", 'the point in "1.200" may mark'),
        ('price,pair\n"1,200","1,2"\n"3,400","2,3"\n', 'the comma in "1,200" may mark'),
        ("day,y\n" + "".join(f"21-01-{day:02},1\n" for day in range(1, 29)), "may begin with its year"),
        ("a    b    c\n1    2    3\n2.0       4.5\n4    5    6\n", "Row 3 .* too few cells"),
        ("0,1\n1.5,2.5\n3.5,1.5\n", "may be data or column names"),
        ("Operator,Bob\nx,y\n1,2\n3,4\n5,6\n", "data.skip"),
    ],
)
def test_what_could_be_misread_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_skipped_lines_a_total_and_sparse_rows_without_a_header(read):
    assert read("Operator,Bob\nx,y\n1,2\n", skip=1).to_dict("list") == {"x": [1], "y": [2]}
    with pytest.warns(UserWarning, match='Row 5, "Total"'):
        assert read("site,y\na,1\nb,2\nc,3\nTotal,6\n").y.tolist() == [1, 2, 3]
    assert read("1,,\n0.5,,0.3\n0.1,,0.2\n", header=False).column3.tolist()[1:] == [0.3, 0.2]


def test_a_workbooks_own_numbers_are_never_reread(tmp_path):
    pd.DataFrame({"dose": [1.125, 2.375], "typed": ["1,5", "2,5"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read_table(tmp_path / "t.xlsx").to_dict("list") == {"dose": [1.125, 2.375], "typed": [1.5, 2.5]}


@pytest.mark.parametrize("title", ["", "Trial, 2021\n\n"])
@pytest.mark.parametrize(
    ("ending", "is_plain"),
    [
        ("", True),
        ("\n,,\n2,NA,None\n", True),
        ("3,1e-300,süd \n", True),
        ("3, 4 ,x\n", True),
        ("1.5,***,\n", True),
        ("Total,9,\n", False),
        ("1,oops,x\n", False),
        ("1,2,x,y\n", False),
        ("7\n", False),
        ("Total,9,\n\n", False),
        ('1,2,"a\nb"\n', False),
        ('1,2, "a"\n', False),
        ('1,2,"a, b"\r\n', True),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.filterwarnings("ignore:Row .* sums up")
def test_the_quick_way_for_large_files_reads_what_the_thorough_one_does(
    title, ending, is_plain, encoding, read, rng, monkeypatch
):
    rows = "".join(f"{a!r},{b!r},site {round(a)}\n" for a, b in rng.standard_normal((450, 2)).tolist())

    def outcome():
        try:
            return read(f"{title}a,b,site\n{rows}{ending}".encode(encoding)).to_csv()
        except InputError as error:
            return str(error)

    is_utf_8 = encoding == "utf-8-sig" or (encoding == "cp1252" and ending.isascii())
    thorough, quick, results = outcome(), large.read, []
    monkeypatch.setattr(large, "_LARGE", 0)
    monkeypatch.setattr(large, "read", lambda *given: results.append(quick(*given)) or results[-1])
    assert outcome() == thorough
    assert [result is not None for result in results] == [is_plain and is_utf_8]


def test_text_in_a_large_file_keeps_its_spelling_through_a_long_stretch_of_digits(tmp_path):
    path = tmp_path / "codes.csv"
    path.write_text("code,flag,y\n" + "A7,TRUE,0.25\n" * 1_200_000 + "007,FALSE,0.5\n" * 600_000)
    table = read_table(path)
    assert table.code.value_counts().to_dict() == {"A7": 1_200_000, "007": 600_000}
    assert set(table.flag) == {"TRUE", "FALSE"}
