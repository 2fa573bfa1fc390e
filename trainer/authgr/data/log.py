"""Folded rows in a scratch database, and what a query and a host weigh there."""

import pyarrow as pa

from authgr.data.folding import Tally, fold
from authgr.data.scratch import Database, value
from authgr.data.settings import RowMeaning
from authgr.data.tables import Table

SCRAMBLED = "md5_number_lower(query), query"  # an order that no run or release changes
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
        for batch in fold(table, self.tally):
            insert(self.database, "rows", select, batch)

    def keep(self, clause: str, otherwise: str) -> None:
        """Keep the rows that pass a join or a WHERE clause, and count the others."""
        self.database.execute(f"CREATE OR REPLACE TABLE rows AS FROM rows {clause}")
        self.tally.keep_only(value(self.database, "SELECT count(*) FROM rows"), otherwise)

    def row_meaning(self, given: RowMeaning | None = None) -> RowMeaning | None:
        """A ranking lists a URL once for a query, and a raw log again for each click."""
        if not value(self.database, "SELECT count(*) - count(clicks) FROM rows"):
            return None
        if given:
            return given
        repeats = """
            SELECT (count(*) - count(DISTINCT fingerprint)) / count(*)
            FROM rows WHERE clicks IS NULL
        """
        return "click" if value(self.database, repeats) >= _REPEATS_OF_A_CLICK_LOG else "result"


def insert(database: Database, into: str, select: str, batch: pa.RecordBatch) -> None:
    database.register("batch", batch)
    database.execute(f"INSERT INTO {into} BY NAME SELECT {select} FROM batch")
    database.unregister("batch")


def pairs_sql(meaning: RowMeaning | None) -> str:
    """Clicks by query and host. A ranking's host weighs 1 however many of its URLs are listed."""
    uncounted = "count(*) - count(clicks)"
    weight = uncounted if meaning == "click" else f"least({uncounted}, 1)"
    return f"""
        SELECT query, host, coalesce(sum(clicks), 0) + {weight} AS clicks, min(place) AS place
        FROM rows GROUP BY query, host
    """
