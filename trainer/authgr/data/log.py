"""Folded rows in a scratch database, and what a query and a host weigh there."""

from typing import Literal

from authgr.data.folding import Tally, fold
from authgr.data.scratch import Database, value
from authgr.data.tables import Table

# What a row with no `clicks` column is: one click, or one of a query's results.
RowMeaning = Literal["click", "result"]

_REPEATS_OF_A_CLICK_LOG = 0.1  # the share of rows that repeat an earlier query and URL


class Log:
    """The table `rows`, where a column is NULL if the row's file lacked it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.tally = Tally()
        database.execute("""
            CREATE TABLE rows (
                place BIGINT, query VARCHAR, host VARCHAR, clicks DOUBLE, fingerprint UBIGINT,
                topic VARCHAR, relevance DOUBLE, url VARCHAR, title VARCHAR, body VARCHAR
            )
        """)

    def add(self, table: Table, keep_urls: bool = False) -> None:
        select = "*" if keep_urls or "url" not in table.columns else "* EXCLUDE (url)"
        if "url" in table.columns and "clicks" not in table.columns:
            select += ", hash(query, url) AS fingerprint"
        append(self.database, "rows", select, table, self.tally)

    def row_meaning(self) -> RowMeaning | None:
        """A ranking lists a URL once for a query, and a raw log many times. None if all count."""
        repeats = "SELECT 1 - count(DISTINCT fingerprint) / count(*) FROM rows WHERE clicks IS NULL"
        if not value(self.database, "SELECT true FROM rows WHERE clicks IS NULL LIMIT 1"):
            return None
        return "click" if value(self.database, repeats) >= _REPEATS_OF_A_CLICK_LOG else "result"


def append(database: Database, into: str, select: str, table: Table, tally: Tally) -> None:
    for batch in fold(table, tally):
        database.register("batch", batch)
        database.execute(f"INSERT INTO {into} BY NAME SELECT {select} FROM batch")
        database.unregister("batch")


def pairs_sql(rows: str, meaning: RowMeaning | None) -> str:
    """Clicks by query and host. A ranking's host weighs 1 however many of its URLs are listed."""
    uncounted = "count(*) - count(clicks)"
    weight = uncounted if meaning == "click" else f"least({uncounted}, 1)"
    return f"""
        SELECT query, host, coalesce(sum(clicks), 0) + {weight} AS clicks, min(place) AS place
        FROM {rows} GROUP BY query, host
    """
