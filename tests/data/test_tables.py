import numpy as np
import pandas as pd
import pytest

from torchmlpr import InputError
from torchmlpr.data import load_dataset, read_table

CLEAN = "day,Größe,site\n2021-03-01,1234.5,north\n2021-03-14,,None\n2021-04-02,-0.25,süd\n"
EXPECTED = {
    "day": [pd.Timestamp(day) for day in ("2021-03-01", "2021-03-14", "2021-04-02")],
    "Größe": pytest.approx([1234.5, np.nan, -0.25], nan_ok=True),
    "site": ["north", "None", "süd"],
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / "table.csv", **options)

    return read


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
        ("1.5,2\n3,4\n", "header", {"header": False}, 1.5),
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
