"""Joining the exposure log with a click log, in DuckDB, down to totals for each user."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import duckdb
import numpy as np
from pydantic import BaseModel, field_validator

from authgr.data.scratch import Database, is_out_of_room, literal, open_scratch, value
from authgr.data.tables import Row, Table, open_table
from authgr.evaluation.statistics import Floats
from authgr.ranker.errors import InputError

PRIMARY = "pages with clicks"
_MEMORY_MB = 1000
_MEASURES = {PRIMARY: "count(clicks)", "document clicks": "coalesce(sum(clicks), 0)"}
_BY_POSITION = {f"top-{k} click rate": f"count(*) FILTER (best <= {k})" for k in (1, 3, 5)}
_SPELLINGS = {"position": ["position", "rank"], "clicks": ["clicks", "click", "clicked"]}
_FIELDS = {"format": "INTEGER", "time": "TIMESTAMP", "range": "DOUBLE[2]", "changed": "BOOLEAN"}
_FIELDS |= dict.fromkeys(("request_id", "user", "config", "arm", "model", "fallback"), "VARCHAR")


class ExperimentSettings(BaseModel, frozen=True, extra="forbid"):
    control: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    first_position: Literal[0, 1] = 1
    columns: dict[Literal["request_id", "position", "clicks"], str] = {}  # the click log's names

    @field_validator("since", "until", mode="before")
    @classmethod
    def _a_date(cls, time: object) -> object:
        """Pydantic would read 20270301 as seconds since 1970."""
        try:
            return datetime.fromisoformat(time.strip()) if isinstance(time, str) else time
        except ValueError:
            raise ValueError("write a date or a time, such as 2027-03-01T12:00") from None

    @field_validator("since", "until")
    @classmethod
    def _in_utc(cls, time: datetime | None) -> datetime | None:
        return time.astimezone(UTC).replace(tzinfo=None) if time and time.tzinfo else time


@dataclass(frozen=True)
class Users:
    """An arm's users. Those with the same totals share a row."""

    width: float  # of the arm's range
    modelled: bool
    count: Floats
    pages: Floats
    totals: dict[str, Floats]  # by measure
    changed: int = 0  # pages, over the whole arm
    fallbacks: int = 0


class LeftOut(BaseModel):
    repeats: int = 0  # exposures of a page that was already counted: retries, or copied files
    shared: int = 0  # request ids that several users had
    clicks: int = 0  # on no page of the experiment


def join(
    exposures: Sequence[Path], clicks: Sequence[Path], settings: ExperimentSettings, encoding: str
) -> tuple[dict[str, Users], LeftOut]:
    with open_scratch(_MEMORY_MB) as database:
        positioned = _load_clicks(database, clicks, settings, encoding)
        _load_exposures(database, exposures, settings)
        arms = _arms(database)
        database.execute("""
            CREATE TABLE pages AS SELECT * EXCLUDE (request_id) FROM (
                SELECT request_id, any_value("user") AS "user", any_value(arm) AS arm,
                    count(*) AS seen, min(hash("user")) <> max(hash("user")) AS shared,
                    bool_or(changed) AS changed, bool_and(fallback <> '') AS fell_back
                FROM exposures GROUP BY request_id
            ) LEFT JOIN (
                SELECT request_id, sum(clicks)::BIGINT AS clicks, min(position) AS best
                FROM clicks GROUP BY request_id
            ) USING (request_id)
        """)
        matched = value(database, "SELECT sum(clicks) FROM pages WHERE NOT shared")
        if not matched:
            raise InputError(
                "no click has the request_id of an exposure; log each Rank call's own id with "
                "its clicks"
            )
        left_out = LeftOut(
            repeats=value(database, "SELECT sum(seen - 1) FROM pages WHERE NOT shared"),
            shared=value(database, "SELECT count(*) FROM pages WHERE shared"),
            clicks=value(database, "SELECT sum(clicks) FROM clicks") - matched,
        )
        measures = _MEASURES | (_BY_POSITION if positioned else {})
        return _users(database, arms, measures), left_out


def _load_clicks(
    database: Database, paths: Sequence[Path], settings: ExperimentSettings, encoding: str
) -> bool:
    """Whether every file gives positions."""
    database.execute("CREATE TABLE clicks (request_id VARCHAR, clicks BIGINT, position BIGINT)")
    columns: dict[str, str | Sequence[str]] = dict(_SPELLINGS)
    columns.update(settings.columns.items())
    for path in {path.resolve(): path for path in paths}.values():
        with open_table(
            path, ["request_id"], [*_SPELLINGS], encoding, columns=columns, database=database
        ) as table:
            _add_clicks(table, settings.first_position)
    return not value(database, "SELECT count(*) FROM clicks WHERE position IS NULL")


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


def _load_exposures(
    database: Database, paths: Sequence[Path], settings: ExperimentSettings
) -> None:
    files: set[Path] = set()
    for path in paths:
        found = [*path.rglob("exposures-*.jsonl"), *path.rglob("exposures-*.jsonl.gz")]
        if not (found or path.is_file()):
            raise InputError(f"there is no exposure log at {path}; give the server's exposure_dir")
        files.update(file.resolve() for file in found or [path])
    patterns = ", ".join(literal(glob.escape(str(file))) for file in sorted(files))
    whole = " AND ".join(f'"{name}" IS NOT NULL' for name in _FIELDS)
    try:
        database.execute(
            f"""
            CREATE TABLE exposures AS SELECT * EXCLUDE (format, filename) FROM read_ndjson(
                [{patterns}], columns = {_FIELDS}, filename = true, hive_partitioning = false
            )
            WHERE CASE WHEN format = 1 AND {whole} AND "range"[1] < "range"[2]
                THEN time >= coalesce($1::TIMESTAMP, '-infinity')
                    AND time < coalesce($2::TIMESTAMP, 'infinity')
                ELSE error(filename || ' has a line that is not an exposure of format 1') END
            """,
            [settings.since, settings.until],
        )
    except duckdb.Error as error:
        if is_out_of_room(error):
            raise
        # DuckDB's line numbers are wrong, and its advice is on options that a user cannot set.
        cause = re.sub(
            r"^.*?Error: |,? (at byte \d+ )?in line \d+|( Try |\n)(?s:.*)", "", str(error)
        )
        raise InputError(f"{cause.rstrip('. ')}; give the files as the server wrote them") from None


def _arms(database: Database) -> dict[str, tuple[float, bool]]:
    """Each arm's width, and whether it has a model. Pooling different splits would bias them."""
    spans = database.execute("""
        SELECT arm, "range"[1], "range"[2], bool_or(model <> ''), min(time), max(time)
        FROM exposures GROUP BY ALL ORDER BY 2, 1
    """).fetchall()
    arms = {arm: (end - start, modelled) for arm, start, end, modelled, _, _ in spans}
    fix = "choose a period with one split, using --since and --until"
    if len(spans) > len(arms):
        names = [span[0] for span in spans]
        changes = (
            f"{arm} had [{start:g}, {end:g}] from {first.isoformat()} to {last.isoformat()}"
            for arm, start, end, _, first, last in spans
            if names.count(arm) > 1
        )
        raise InputError(f"the ranges changed ({', '.join(changes)}); {fix}")
    if len(arms) < 2:
        found = f"only the arm {next(iter(arms))}" if arms else "no exposure"
        raise InputError(f"the log has {found} in this period; it takes two arms with a range")
    moved = 'SELECT 1 FROM exposures GROUP BY "user" HAVING min(hash(arm)) <> max(hash(arm))'
    if count := value(database, f"SELECT count(*) FROM ({moved})"):
        raise InputError(f"{count:,} users were in two arms, so the salt or arms changed; {fix}")
    return arms


def _users(
    database: Database, arms: Mapping[str, tuple[float, bool]], measures: Mapping[str, str]
) -> dict[str, Users]:
    totals = ", ".join(f'{sql} AS "{name}"' for name, sql in measures.items())
    table = database.execute(f"""
        SELECT * EXCLUDE (changed, fell_back), count(*), sum(changed), sum(fell_back) FROM (
            SELECT arm, count(*) AS pages, {totals},
                count_if(changed) AS changed, count_if(fell_back) AS fell_back
            FROM pages WHERE NOT shared GROUP BY arm, "user"
        ) GROUP BY ALL ORDER BY ALL
    """).fetchall()
    users = {}
    for arm, (width, modelled) in arms.items():
        if not (rows := [row[1:] for row in table if row[0] == arm]):
            raise InputError(f"arm {arm} shares all its request ids; give each call its own")
        pages, *sums, count, changed, fell_back = np.array(rows, dtype=float).T
        named = dict(zip(measures, sums, strict=True))
        counts = int(changed.sum()), int(fell_back.sum())
        users[arm] = Users(width, modelled, count, pages, named, *counts)
    return users
