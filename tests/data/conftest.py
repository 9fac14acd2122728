import pytest

from torchmlpr.data import read_table


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / "table.csv", **options)

    return read
