import json
import random

import pytest
from typer.testing import CliRunner

from authgr.cli.main import app


@pytest.fixture
def output():
    """What a command prints. Its errors are raised."""

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def report(output):
    return lambda *arguments: json.loads(output(*arguments, "--json"))


@pytest.fixture
def lines(tmp_path):
    def write(name, *rows):
        texts = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        return path

    return write


@pytest.fixture
def results():
    """Graded result lists. Most of their hosts are the tiny checkpoint's."""
    from tests import tiny

    draw = random.Random(0)
    hosts = [*tiny.HOSTS, "unknown.example", "10.0.0.1"]
    return [
        {
            "query": f"query {n}",
            "candidates": [
                {"url": f"https://{host}/{at}", "score": draw.uniform(15, 25), "grade": at % 5 - 1}
                for at, host in enumerate(draw.choices(hosts, k=30))
            ],
        }
        for n in range(8)
    ]
