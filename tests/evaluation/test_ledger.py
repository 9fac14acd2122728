from concurrent.futures import ThreadPoolExecutor

import pytest

from torchmlpr import InputError
from torchmlpr.evaluation.ledger import record_look

ROWS = [f"row {number}" for number in range(20)]


def test_looks_count_by_the_rows_they_share(tmp_path):
    sets = [ROWS[:10], ROWS[9::-1], ROWS[8:], ROWS[1:11]]
    assert [record_look(tmp_path, rows, "run") for rows in sets] == [1, 2, 1, 3]


def test_parallel_looks_are_each_counted_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        looks = list(pool.map(lambda _: record_look(tmp_path / "ledger", ROWS, "run"), range(40)))
    assert sorted(looks) == list(range(1, 41))
    assert len(list((tmp_path / "ledger").iterdir())) == 40


@pytest.mark.parametrize(("content", "cause"), [("{", "damaged"), ('{"format_version": 99}', "newer")])
def test_an_unreadable_entry_is_named_rather_than_forgotten(content, cause, tmp_path):
    (tmp_path / "000001.json").write_text(content)
    with pytest.raises(InputError, match=f"000001.json.*{cause}"):
        record_look(tmp_path, ROWS, "run")


def test_a_ledger_needs_no_hard_links(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr("os.link", unsupported)
    assert [record_look(tmp_path, ROWS, "run") for _ in range(2)] == [1, 2]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["000001.json", "000002.json"]


def test_an_edited_entry_is_named(tmp_path):
    record_look(tmp_path, ROWS, "run")
    (entry := tmp_path / "000001.json").write_text(entry.read_text().replace("row 1", "row 91"))
    with pytest.raises(InputError, match="000001.json.*checksum"):
        record_look(tmp_path, ROWS, "run")
