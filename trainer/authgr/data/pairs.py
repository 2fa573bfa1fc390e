"""Training tables: which hosts each query led to, and how often."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from authgr.data.numerals import parse_number
from authgr.data.tables import Row, Table, open_table
from authgr.ranker.errors import InputError
from authgr.ranker.hosts import host_of
from authgr.ranker.prompt import normalise

_THOUSANDS_OR_FRACTION = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Pairs:
    weights: dict[str, dict[str, float]]  # normalised query -> folded host -> clicks, in file order
    rows: int  # used or dropped
    dropped: Counter[str]  # by reason


def read_pairs(path: Path, encoding: str = "utf-8") -> Pairs:
    """Sum `clicks` by `query` and `url`'s host. With no such column each distinct pair weighs 1."""
    weights: dict[str, dict[str, float]] = {}
    dropped: Counter[str] = Counter()
    rows = 0
    with open_table(path, ["query", "url"], ["clicks"], encoding) as table:
        for row in table.rows():
            rows += 1
            if not (query := normalise(row.cells["query"])):
                dropped["empty query"] += 1
            elif not (host := host_of(row.cells["url"])):
                dropped["no host"] += 1
            elif "clicks" not in row.cells:
                weights.setdefault(query, {})[host] = 1.0
            elif clicks := _clicks(table, row):
                hosts = weights.setdefault(query, {})
                hosts[host] = hosts.get(host, 0.0) + clicks
            else:
                dropped["zero clicks"] += 1
    if not weights:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in dropped.items()) or "no rows"
        raise InputError(f"{path} has no usable row ({reasons}); each needs a query and a web URL")
    return Pairs(weights, rows, dropped)


def _clicks(table: Table, row: Row) -> float:
    text = row.cells["clicks"]
    if not table.typed and _THOUSANDS_OR_FRACTION.fullmatch(text):
        whole, fraction = text[:-4], text[-3:]
        fix = f"write {whole}{fraction} or {whole}.{fraction}0"
        raise table.error(row, "clicks", f"could be thousands or a fraction; {fix}")
    if (clicks := parse_number(text)) is None or clicks < 0:
        raise table.error(row, "clicks", "is not a count; write 0 or more, in plain digits")
    return clicks
