"""Quotes never cost a row in silence."""

import csv
import io
import random
import warnings

import pandas as pd
import pytest

from torchmlpr import InputError

PIECES = ["pipe", "Oslo", "x", "7", "2.5", " ", '"', '"', '""', ",", ",", ";", "\t", "|", "\n", "\n", "\r\n", "'", "#"]


def random_table(seed):
    """Rows under a header, and the file that the csv module writes of them."""
    draw = random.Random(seed)
    kinds = draw.choices([float, str], k=draw.randint(1, 4))
    kinds.insert(draw.randint(0, len(kinds)), str)

    def cell(kind):
        if kind is float:
            return draw.randint(-400, 400) / 4
        pieces = draw.choices(PIECES, k=draw.choice([0, 1, 3, 8]))
        pieces.insert(draw.randint(0, len(pieces)), "word")
        return "".join(pieces)

    rows = [list(map(cell, kinds)) for _ in range(draw.choice([1, 2, 3, 6, 30, 250]))]
    style = {"delimiter": draw.choice(",,;\t|"), "lineterminator": draw.choice(["\n", "\r\n"])}
    writer = csv.writer(file := io.StringIO(), quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), **style)
    writer.writerows([[f"name{letter}" for letter in "ABCDE"[: len(kinds)]], *rows])
    return rows, file.getvalue()


def tidy(rows):
    return [[" ".join(cell.split()) if isinstance(cell, str) else cell for cell in row] for row in rows]


@pytest.mark.filterwarnings("ignore:Column .* is taken as text")
def test_a_random_table_reads_back_with_the_same_cells_or_is_refused(read):
    refused = 0
    for seed in range(200):
        rows, content = random_table(seed)
        try:
            table = read(content)
        except InputError as error:
            assert "data.stray_quotes" in str(error), seed
            table, refused = read(content, stray_quotes=False), refused + 1
        assert table.to_numpy().tolist() == tidy(rows), seed
    assert 0 < refused < 40


def test_stray_quotes_put_anywhere_never_cost_a_row_in_silence(read):
    for seed in range(150):
        draw = random.Random(seed)
        kinds = draw.choices([float, str], k=draw.randint(2, 4))
        rows = [[f"{i + 0.5}" if kind is float else draw.choice(["bar", "tube"]) for kind in kinds] for i in range(12)]
        for _ in range(draw.randint(1, 4)):
            row, column = draw.randrange(12), draw.randrange(len(kinds))
            rows[row][column] = draw.choice(['"', '"{}', '{}"']).format(rows[row][column].strip('"'))
        content = "".join(",".join(row) + "\n" for row in [list("abcd"[: len(kinds)]), *rows])
        try:
            with warnings.catch_warnings(action="ignore"):
                assert len(read(content)) == 12, seed
        except InputError as error:
            assert "row " in str(error).lower(), seed


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        (['1,"nut, small",2', '2,",4', "3,bolt,6", '4,",8'], 3),
        (["1,nut,2", '2,",4', '3,",6', "4,nut,8"], 3),
        (["1,nut,2", "2,nut,4", '3,"big,6', "4,nut,8"], 4),
        (['1,"big,2', '2,"nut, small",4', "3,nut,6", "4,nut,8"], 2),
    ],
)
def test_a_stray_quote_is_named_by_its_row_and_can_be_kept(rows, line, read):
    content = "\n".join(["load,part,bend", *rows]) + "\n"
    with pytest.raises(InputError, match=f"row {line} .*data.stray_quotes=true"):
        read(content)
    assert read(content, stray_quotes=True).bend.tolist() == [2, 4, 6, 8]


def test_two_ditto_marks_in_one_row_do_not_shift_its_cells(read):
    content = 'load,part,metal,bend\n1,nut,tin,2\n2,",",4\n3,bolt,iron,6\n'
    with pytest.raises(InputError, match="row 3 .*too few"):
        read(content)
    assert read(content, stray_quotes=True).iloc[1].tolist() == [2, '"', '"', 4]


def test_addresses_with_line_breaks_need_no_setting(read):
    table = pd.DataFrame(
        {"rent": [510.0, 620.0, 580.0], "address": ["1 Elm St\nBath, UK", "Flat 2\n9 High St\nYork", "Ely"]}
    )
    assert read(table.to_csv(index=False)).to_numpy().tolist() == tidy(table.to_numpy().tolist())


def test_stray_quotes_far_down_a_large_file_are_found(read, monkeypatch):
    monkeypatch.setattr("torchmlpr.data.large._LARGE", 0)
    rows = [f"{i},{chr(34) if i in (700, 720) else 'nut'},{i / 2}\n" for i in range(1000)]
    with pytest.raises(InputError, match="row 702 "):
        read("load,part,bend\n" + "".join(rows))
