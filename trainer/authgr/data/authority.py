"""Authority tables: a score from 0 to 100 for each host."""

from pathlib import Path

from authgr.data.numerals import parse_number
from authgr.data.tables import Row, Table, open_table
from authgr.ranker.errors import InputError
from authgr.ranker.hosts import host_of

_UNSCORED = -1


def read_authority(path: Path, encoding: str = "utf-8") -> dict[str, float]:
    """The `score` of each folded `host`, leaving out those whose score is -1 or empty."""
    scores: dict[str, float] = {}
    spellings: dict[str, str] = {}
    with open_table(path, ["host", "score"], encoding=encoding) as table:
        for row in table.rows():
            if (score := _score(table, row)) is None:
                continue
            if (host := host_of(row.cells["host"])) is None:
                raise table.error(row, "host", "is not a host name; correct or remove the row")
            spelling = spellings.setdefault(host, row.cells["host"])
            if (earlier := scores.setdefault(host, score)) != score:
                clash = f"has score {score:g} but an earlier {spelling!r} has {earlier:g}"
                raise table.error(row, "host", f"{clash}; both are {host}, so keep one")
    if not scores:
        raise InputError(f"{path} has no scored host; give at least one a score from 0 to 100")
    return scores


def _score(table: Table, row: Row) -> float | None:
    text = row.cells["score"]
    if not text or (score := parse_number(text)) == _UNSCORED:
        return None
    if score is None or not 0 <= score <= 100:
        raise table.error(row, "score", "is not from 0 to 100; if unscored, write -1 or nothing")
    return score
