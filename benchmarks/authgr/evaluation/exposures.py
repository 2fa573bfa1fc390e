"""The server's exposure log, as a table in DuckDB."""

import glob
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import duckdb

from authgr.data.scratch import Database, is_the_files_fault, literal, value
from authgr.ranker.errors import InputError

_FIELDS = {"format": "INTEGER", "time": "TIMESTAMP", "range": "DOUBLE[2]", "changed": "BOOLEAN"}
_FIELDS |= dict.fromkeys(("request_id", "user", "config", "arm", "model", "fallback"), "VARCHAR")


class Span(NamedTuple):
    width: float  # of the arm's range
    modelled: bool


def load_exposures(
    database: Database, paths: Sequence[Path], since: datetime | None, until: datetime | None
) -> dict[str, Span]:
    """Make the table `exposures`, and give its arms."""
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
            [since, until],
        )
    except duckdb.Error as error:
        if not is_the_files_fault(error):
            raise
        # DuckDB's line numbers are wrong, and its advice is on options that a user cannot set.
        cause = re.sub(
            r"^.*?Error: |,? (at byte \d+ )?in line \d+|( Try |\n)(?s:.*)", "", str(error)
        )
        raise InputError(f"{cause.rstrip('. ')}; give the files as the server wrote them") from None
    return _arms(database)


def _arms(database: Database) -> dict[str, Span]:
    """Pooling different splits would bias the lifts."""
    spans = database.execute("""
        SELECT arm, "range"[1], "range"[2], bool_or(model <> ''), min(time), max(time)
        FROM exposures GROUP BY ALL ORDER BY 2, 1
    """).fetchall()
    arms = {arm: Span(end - start, modelled) for arm, start, end, modelled, _, _ in spans}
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
