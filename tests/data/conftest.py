import os
from pathlib import Path

import duckdb
import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="table"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def pipe():
    """A path that, like /dev/stdin, can be read only once."""
    reader, writer = os.pipe()

    def pipe(content):
        os.write(writer, content)
        os.close(writer)
        return Path(f"/dev/fd/{reader}")

    yield pipe
    os.close(reader)


@pytest.fixture
def parquet(tmp_path):
    def parquet(select):
        path = tmp_path / "table.parquet"
        duckdb.connect().execute(f"COPY ({select}) TO '{path}'")
        return path

    return parquet
