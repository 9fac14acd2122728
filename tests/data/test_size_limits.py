"""A small file cannot fill the memory: it is read, or refused in a short message that states the limit."""

import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from torchmlpr import InputError
from torchmlpr.data import read_table

ROWS = "a,b\n" + "1,2.5\n" * 300


def refusal(action, cause):
    with pytest.raises(InputError, match=cause) as raised:
        action()
    assert len(str(raised.value)) < 400
    return str(raised.value)


def test_a_file_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("torchmlpr.data.limits._EXPANDED_BYTES", 10**5)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(ROWS.encode() + b"0,0\n" * 10**6))
    refusal(lambda: read_table(tmp_path / "t.csv.gz"), "more than 100 times its own size")
    pd.DataFrame({"a": ["x" * 30_000 + str(row) for row in range(200)]}).to_excel(tmp_path / "t.xlsx")
    refusal(lambda: read_table(tmp_path / "t.xlsx"), "more than 100 times its own size")


def test_a_far_cell_of_a_workbook_matters_only_on_the_sheet_that_is_read(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("far")):
        for row in (["a", "b"], [1, 2], [3, 4]):
            sheet.append(row)
    book["far"]["XFC999999"] = 1
    book.save(file := tmp_path / "t.xlsx")
    with pytest.warns(UserWarning, match="picks another"):
        assert read_table(file).b.tolist() == [2, 4]
    assert "data.lines=2-3" in refusal(lambda: read_table(file, sheet="far"), "Row 999999")
    assert read_table(file, sheet="far", lines="2-3").b.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("length", "cause"), [(900_000, "row 302: .*is not a number"), (1_000_001, "Row 302"), (21_000_000, "Row 302")]
)
def test_a_long_cell_is_named_and_not_quoted_whole(read, length, cause):
    refusal(lambda: read(f"{ROWS}1,{'z' * length}\n"), cause)


def test_too_many_columns_and_one_very_wide_row_are_refused(read):
    refusal(lambda: read("1," * 100_001 + "1\n"), "at most 100,000")
    refusal(lambda: read("n" * 5000 + ROWS), "column name")
    refusal(lambda: read(ROWS + "1," * 90_000 + "1\n"), "Row 302 has 90,001 cells")


def test_skipping_past_the_end_is_refused_at_once(read):
    refusal(lambda: read(ROWS, skip=4 * 10**9), "skip")


@pytest.mark.parametrize(("sep", "ending"), [(",", "\n"), ("\t", ""), (";", "\n\n"), (",", "\n1,2\n")])
def test_a_wide_table_of_numbers_is_read_as_pandas_reads_it(read, rng, sep, ending):
    table = pd.DataFrame(rng.standard_normal((6, 300)).round(4)).add_prefix("größe ")
    content = table.mask(table > 1.5).to_csv(index=False, sep=sep).removesuffix("\n") + ending
    pd.testing.assert_frame_equal(read(content), pd.read_csv(io.StringIO(content), sep=sep))


def test_a_wide_table_of_words_is_read_as_each_column_alone_would_be(read, rng, monkeypatch):
    pools = [
        ["in", "out", "NA"],
        ["NA", "DE", "FR", "US"],
        ["yes", "no", ""],
        ["None", "low"],
        ["Up", "up"],
        ["x", "?"],
    ]
    pools += [["0/1", "1/1", "./."], ["A1", "B2"], ["3", "4", "."], ["2021-03", "2022-11"]]
    table = pd.DataFrame({f"c{place}": rng.choice(pools[place % 10], 30) for place in range(80)})
    content = table.assign(y=np.arange(30) / 4).to_csv(index=False)
    with pytest.warns(UserWarning, match="letter case"):
        together = read(content)
        monkeypatch.setattr("torchmlpr.data.conversion._MANY_COLUMNS", 1000)
        pd.testing.assert_frame_equal(together, read(content))
    assert together.c0.isna().tolist() == (table.c0 == "NA").tolist()
    assert together.c1.tolist() == table.c1.tolist()
