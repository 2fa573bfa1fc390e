"""Page text, for CPT and the relevance filter: the log's own, or another table's by URL."""

from authgr.data.folding import Tally, fold
from authgr.data.log import insert
from authgr.data.scratch import Database, value
from authgr.data.tables import Table

# One page however its scheme, host, last slash and fragment are spelt.
PAGE = r"host || rtrim(regexp_extract(url, '(?i)^(?:https?:)?/*[^/?#]*([^#]*)', 1), '/')"
_HAS_TEXT = "(title <> '' OR body <> '')"


class Pages:
    """The table `pages`, which is empty unless one is added."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.tally = Tally()
        database.execute("""
            CREATE TABLE pages (place BIGINT, page VARCHAR, title VARCHAR, body VARCHAR)
        """)

    def add(self, table: Table) -> None:
        """Of a URL's rows, the first that has text is kept."""
        for batch in fold(table, self.tally):
            insert(self.database, "pages", f"* EXCLUDE (url, host), {PAGE} AS page", batch)
        described = value(self.database, f"SELECT count(*) FROM pages WHERE {_HAS_TEXT}")
        self.tally.keep_only(described, "no text")

    def join(self, body_chars: int) -> int:
        """Make `documents`, a row for each query and page that has text, and give their number."""
        self.database.execute(f"""
            CREATE TABLE visits AS
            SELECT {PAGE} AS page,
                coalesce(min(place) FILTER (WHERE {_HAS_TEXT}), min(place)) AS place
            FROM rows WHERE url IS NOT NULL GROUP BY query, page;

            CREATE TABLE firsts AS
            SELECT page, min(place) AS place FROM pages WHERE {_HAS_TEXT} GROUP BY page
        """)
        self.tally.keep_only(value(self.database, "SELECT count(*) FROM firsts"), "repeated URL")
        used = "FROM firsts SEMI JOIN visits USING (page)"
        self.tally.keep_only(value(self.database, f"SELECT count(*) {used}"), "in no kept row")
        self.database.execute(f"""
            CREATE TABLE documents AS FROM (
                SELECT visits.place, query, page, url,
                    coalesce(nullif(rows.title, ''), known.title, '') AS title,
                    left(coalesce(nullif(rows.body, ''), known.body, ''), {body_chars}) AS body
                FROM visits JOIN rows USING (place)
                LEFT JOIN (FROM pages SEMI JOIN ({used}) USING (place)) known USING (page)
            ) WHERE {_HAS_TEXT};

            DROP TABLE visits; DROP TABLE firsts; DROP TABLE pages
        """)
        return int(value(self.database, "SELECT count(*) FROM documents"))
