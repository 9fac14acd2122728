"""A file that needs a setting is refused with that setting, and the advice works when it is followed."""

import re
import shlex
import warnings

import pandas as pd
import pytest

from torchmlpr import InputError
from torchmlpr.data import read_table

ROWS = "".join(f"{depth},{depth * 1.5}\n" for depth in range(1, 8))
TABLE = {"depth": list(range(1, 8)), "salt": [depth * 1.5 for depth in range(1, 8)]}


def advice_in(refusal):
    """The settings that a message gives, as a shell and then Hydra would pass them on."""
    words = shlex.split(re.search(r"(?:set|as in) ('?data\..*)", str(refusal.value))[1].partition(" (")[0])
    settings = dict(word.removeprefix("data.").split("=", 1) for word in words)
    return {key: value[1:-1].split(",") if value[0] == "[" else value for key, value in settings.items()}


def hours(first, count):
    return list(pd.date_range(first, periods=count, freq="h"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"depth,salt\n{ROWS}\nMeasured by the harbour office\n", TABLE),
        (f"depth,salt\n{ROWS}Notes:,\nsalt is in g/kg,see page 2\n", TABLE),
        (f"depth,salt\nm,g/kg\n{ROWS}", TABLE),
        (f"CTD4,unit 12\ndepth,salt\nm,g/kg\n,avg\n{ROWS}", TABLE),
        (f"East,\ndepth,salt\n{ROWS},\nWest,\ndepth,salt\n{ROWS}", {key: 2 * each for key, each in TABLE.items()}),
        (
            "Plot,Height,,Yield\n,May,June,\n" + "".join(f"{row},{row + 10},{row + 20},0.5\n" for row in range(5)),
            {
                "Plot": [0, 1, 2, 3, 4],
                "Height May": [10, 11, 12, 13, 14],
                "Height June": [20, 21, 22, 23, 24],
                "Yield": [0.5] * 5,
            },
        ),
        ("depth,salt\n" + ROWS.replace("4.5", "4.5*").replace("9.0", "9.0e"), TABLE),
        (
            "Day;Clock;y\n" + "".join(f"25/12/2022;0{hour}.00.00;{hour},5\n" for hour in range(3, 7)),
            {"Day Clock": hours("2022-12-25 03:00", 4), "y": [3.5, 4.5, 5.5, 6.5]},
        ),
        (
            "t,y\n2022-11-06 00:00 EDT,1\n2022-11-06 01:00 EDT,2\n2022-11-06 01:00 EST,3\n2022-11-06 02:00 EST,4\n",
            {"t": hours("2022-11-06 04:00", 4), "y": [1, 2, 3, 4]},
        ),
        (
            "t,y\n" + "".join(f"21.07.{day} {hour}:00,1\n" for day in range(20, 26) for hour in (10, 22)),
            {"t": list(pd.date_range("2021-07-20 10:00", periods=12, freq="12h")), "y": [1] * 12},
        ),
        (
            "t,y\n" + "".join(f"22-Feb-{day:02},1\n" for day in range(1, 20)),
            {"t": list(pd.date_range("2022-02-01", periods=19)), "y": [1] * 19},
        ),
        (
            "t,y\n" + "".join(f"22/2/{day},1\n" for day in range(10, 20)),
            {"t": list(pd.date_range("2022-02-10", periods=10)), "y": [1] * 10},
        ),
        (
            "t,y\n" + "".join(f"07/Oct/2022:{hour}:00:00 +0200,1\n" for hour in range(12, 16)),
            {"t": hours("2022-10-07 10:00", 4), "y": [1] * 4},
        ),
        (f"depth,salt\n{ROWS}\nlow,high,mean\n1,7,4\n2,9,5\n", TABLE),
        (f"\ufeffdepth,salt\n{ROWS}" * 2, {key: 2 * each for key, each in TABLE.items()}),
        (f"depth,salt\n{ROWS}Subtotal,42\n{ROWS}", {key: 2 * each for key, each in TABLE.items()}),
        (
            "Left,,Right,\nx,y,x,y\n1,2,3,4\n5,6,7,8\n",
            {"Left x": [1, 5], "Left y": [2, 6], "Right x": [3, 7], "Right y": [4, 8]},
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_following_the_advice_reads_the_file(read, content, expected):
    with pytest.raises(InputError) as refusal:
        read(content)
    assert read(content, **advice_in(refusal)).to_dict("list") == expected


def test_the_advice_for_a_workbook_counts_its_rows(tmp_path):
    rows = [["depth", "salt"], *zip(*TABLE.values(), strict=True), [None, None], ["Source: harbour office", None]]
    pd.DataFrame(rows).to_excel(file := tmp_path / "t.xlsx", index=False, header=False, startrow=3)
    with pytest.raises(InputError, match="data.lines=5-11") as refusal:
        read_table(file)
    assert read_table(file, **advice_in(refusal)).to_dict("list") == TABLE


@pytest.mark.parametrize(
    ("options", "depths"),
    [({"lines": "13-"}, [2, 3, 4, 5, 6, 7]), ({"lines": [3, "5-6"]}, [1, 3, 4]), ({"lines": range(3, 5)}, [1, 2])],
)
def test_lines_choose_the_rows(read, options, depths):
    content = f"East\ndepth,salt\n{ROWS}West\ndepth,salt\n{ROWS}"
    assert read(content, header_lines=2, **options).depth.tolist() == depths


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lines": "8-3"}, "lines must give lines"),
        ({"lines": "0-"}, "counted from 1"),
        ({"lines": "50-"}, "no text there"),
        ({"header_lines": 50}, "no text there"),
        ({"header_lines": 1, "header": False}, "Leave one of them out"),
        ({"date_format": "dd/mm/yyyy"}, "needs codes"),
        ({"date_format": "%d/%m/%Y"}, "No column"),
        ({"timezone": "Europe/Atlantis"}, "no time zone"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(read, options, cause):
    with pytest.raises(InputError, match=cause):
        read(f"depth,salt\n{ROWS}", **options)


@pytest.mark.parametrize("blank", ["\n", ",\n", "\n\n\n"])
def test_a_bad_cell_above_a_blank_line_is_named_by_its_row(read, blank):
    with pytest.raises(InputError, match='"salt", row 4: ">40"'):
        read("depth,salt\n" + ROWS.replace("4.5\n", f">40\n{blank}"))


def test_full_width_digits_are_numbers(read):
    assert read("depth,salt\n" + ROWS.replace("10.5", "１０．５").replace("3,", "３,")).to_dict("list") == TABLE


@pytest.mark.parametrize("first", [[199912, 200001, 200002], [20230227, 20230228, 20230301], [400, 405, 410]])
def test_an_unnamed_column_that_does_not_number_the_rows_is_kept(read, first):
    assert read(",a\n" + "".join(f"{value},0.5\n" for value in first)).column1.tolist() == first


def test_numbers_with_a_multiplier_are_said_not_to_be_read(read):
    content = "cap,y\n1.2M,1\n3.4M,2\n870K,3\n5.1B,4\n"
    with pytest.warns(UserWarning, match='"cap" is taken as text, since cells such as ".*" could not be read as num'):
        assert read(content).cap.tolist() == ["1.2M", "3.4M", "870K", "5.1B"]


def test_a_unit_is_dropped_on_advice_and_two_different_ones_are_pointed_out(read):
    content = "wind,y\n12.5 km/h,1\n30 km/h,2\n7 km/h,3\n"
    with pytest.warns(UserWarning, match=re.escape("data.suffixes='[km/h]'")):
        read(content)
    with warnings.catch_warnings(action="error"):
        assert read("class,y\n1st,1\n2nd,2\n3rd,3\n")["class"].tolist() == ["1st", "2nd", "3rd"]
    assert read(content, suffixes=["km/h"]).wind.tolist() == [12.5, 30, 7]
    with pytest.warns(UserWarning, match='"mass" has "g", "kg" after its numbers'):
        read("mass,y\n900 g,1\n1.2 kg,2\n", suffixes=["g", "kg"])


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_rows_of_data_above_a_wider_table_are_not_left_out_in_silence(name, tmp_path):
    rows = [["t", "a"], [1, 2.5], [2, 3.5], ["t", "a", "b"], *([row, 4.5, 6] for row in range(8))]
    if name == "t.csv":
        (tmp_path / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    else:
        pd.DataFrame([[*row, None][:3] for row in rows]).to_excel(tmp_path / name, index=False, header=False)
    with pytest.warns(UserWarning, match="taken to begin on line 4"):
        assert len(read_table(tmp_path / name)) == 8


@pytest.mark.parametrize("row", [",42", "\n28,42"])
def test_a_last_row_that_sums_the_others_is_pointed_out(read, row):
    with pytest.warns(UserWarning, match="is the sum of the rows above it.*data.lines=2-8"):
        read(f"depth,salt\n{ROWS}{row}\n")


def test_hour_24_is_the_next_midnight(read):
    content = "t,y\n2023-12-31 23:00,1\n2023-12-31 24:00,2\n2024-01-01 00:24:00,3\n"
    assert read(content).t.tolist() == [*hours("2023-12-31 23:00", 2), pd.Timestamp("2024-01-01 00:24")]


def test_a_mark_can_hold_for_one_column_and_matches_single_precision(read, tmp_path):
    table = read("age,score\n99,99\n41,99\n", missing=["age=99"])
    assert table.isna().to_numpy().tolist() == [[True, False], [False, False]]
    pd.DataFrame({"rain": [-999.9, 2.5]}, dtype="float32").to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet", missing=[-999.9]).rain.isna().tolist() == [True, False]


@pytest.mark.parametrize("every", [1, 3, 8])
def test_symbols_among_digits_in_utf8_are_not_taken_for_windows_1252(every, read):
    values = [-58.75 - row if row % every == 0 else 1000.25 + row for row in range(24)]
    lines = (f"{row}.05,2021-08-01,west,{str(value).replace('-', '−')}\n" for row, value in enumerate(values))
    assert read(("dose,day,site,growth\n" + "".join(lines)).encode()).growth.tolist() == values
