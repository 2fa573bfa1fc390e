"""A click log, as a table in DuckDB."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from authgr.data.headers import suggesting
from authgr.data.scratch import Database, value
from authgr.data.tables import Row, Table, open_table

Column = Literal["request_id", "position", "clicks"]

_SPELLINGS = {"position": ["position", "rank"], "clicks": ["clicks", "click", "clicked"]}


def load_clicks(
    database: Database,
    paths: Sequence[Path],
    names: Mapping[Column, list[str]],
    first: int,
    encoding: str,
) -> None:
    """Make the table `clicks`. Its positions count from 1, and the files' from `first`."""
    database.execute("CREATE TABLE clicks (request_id VARCHAR, clicks BIGINT, position BIGINT)")
    columns = _SPELLINGS | {str(ours): theirs for ours, theirs in names.items()}
    required = [*dict.fromkeys(["request_id", *names])]
    for path in {path.resolve(): path for path in paths}.values():
        with (
            suggesting("give its names with --column OURS=THEIRS"),
            open_table(
                path, required, [*_SPELLINGS], encoding, columns=columns, database=database
            ) as table,
        ):
            _add_clicks(table, first)


def _add_clicks(table: Table, first: int) -> None:
    def whole(column: str) -> str:
        """-1 unless it is a whole number. `1,000` is not one: it could be 1."""
        number = f"try_cast(replace({column}, ',', '.') AS DOUBLE)"
        plain = rf"{number} % 1 = 0 AND abs({number}) < 1e9 AND {column} !~ '.*[.,]\d{{3}}'"
        return f"CASE WHEN {plain} THEN {number}::BIGINT ELSE -1 END"

    clicks, position = "1", "NULL"
    if "clicks" in table.columns:
        clicks = (
            f"CASE lower(clicks) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {whole('clicks')} END"
        )
    if "position" in table.columns:
        position = f"{whole('position')} + {1 - first}"
    parsed = f"SELECT request_id, {clicks} AS n, {position} FROM ({table.sql})"
    table.database.execute(f"INSERT INTO clicks FROM ({parsed}) WHERE n <> 0")
    if not value(table.database, "SELECT count(*) FROM clicks WHERE clicks < 0 OR position < 1"):
        return
    hint = "; if the top result is 0, pass --first-position 0" if first else ""
    for column, wrong, problem in (
        ("clicks", f"{clicks} < 0", "is not a count; write 0 or more, in plain digits"),
        ("position", f"{clicks} > 0 AND {position} < 1", f"is not a place from {first}{hint}"),
    ):
        if column in table.columns:
            numbered = f"SELECT row_number() OVER () AS n, * FROM ({table.sql})"
            sql = f"SELECT n, {column} FROM ({numbered}) WHERE {wrong} LIMIT 1"
            if found := table.database.execute(sql).fetchone():
                raise table.error(Row(found[0], {column: found[1]}), column, problem)
