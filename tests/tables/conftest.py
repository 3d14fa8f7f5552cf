import pytest

from bayeslasso_jax.tables import read_table


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture
def column(read):
    """A table of one column's cells beside a numeric target ``y``."""

    def column(cells, name="x", **options):
        rows = [f"{cell}\t{i * 7 % 11}.5\t{i % 3}" for i, cell in enumerate(cells)]
        return read("\n".join([f"{name}\ty\tz", *rows]), **options)

    return column
