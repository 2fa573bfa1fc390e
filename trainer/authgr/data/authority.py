"""Authority tables: a score from 0 to 100 for each host."""

from collections.abc import Callable
from pathlib import Path

from authgr.data.numerals import parse_number
from authgr.data.tables import Row, Table, open_table
from authgr.ranker.errors import InputError
from authgr.ranker.hosts import host_of

UNSCORED = -1


def read_authority(path: Path, encoding: str = "utf-8") -> dict[str, float]:
    """The `score` of each folded `host`, leaving out those whose score is -1 or empty."""

    def scored(table: Table, row: Row) -> float | None:
        return None if (score := score_in(table, row)) == UNSCORED else score

    with open_table(path, ["host", "score"], encoding=encoding) as table:
        scores = by_host(table, "score", scored)
    if not scores:
        raise InputError(f"{path} has no scored host; give at least one a score from 0 to 100")
    return scores


def by_host(
    table: Table, column: str, parse: Callable[[Table, Row], float | None]
) -> dict[str, float]:
    """Each folded host's number, on which its rows must agree. Rows with None are skipped."""
    numbers: dict[str, float] = {}
    for row in table.rows():
        if (number := parse(table, row)) is None:
            continue
        if (earlier := numbers.setdefault(host := host_in(table, row), number)) != number:
            same = (other for other in table.rows() if host_of(other.cells["host"]) == host)
            first = next(other for other in same if parse(table, other) == earlier).cells["host"]
            clash = f"has {column} {number:g} but an earlier {first!r} has {earlier:g}"
            raise table.error(row, "host", f"{clash}; both are {host}, so keep one")
    return numbers


def host_in(table: Table, row: Row) -> str:
    if (host := host_of(row.cells["host"])) is None:
        raise table.error(row, "host", "is not a host name; correct or remove the row")
    return host


def score_in(table: Table, row: Row) -> float:
    score = parse_number(text) if (text := row.cells["score"]) else UNSCORED
    if score is None or not (0 <= score <= 100 or score == UNSCORED):
        raise table.error(row, "score", "is not from 0 to 100; if unscored, write -1 or nothing")
    return score
