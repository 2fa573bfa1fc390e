"""Users' own tables: captures, overrides and labels."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar

from PIL import Image

from authgr.authority.pages import Capture, Unscored, make_capture
from authgr.authority.store import Override, Store
from authgr.data.numerals import parse_number
from authgr.data.tables import Row, Table, open_table
from authgr.ranker.errors import InputError
from authgr.ranker.hosts import host_of

Value = TypeVar("Value")

_CAPTURE_COLUMNS = ("url", "title", "text", "body", "links", "screenshot")
_PICTURES = ("PNG", "JPEG", "WEBP")
_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}


def read_overrides(path: Path, encoding: str = "utf-8") -> dict[str, Override]:
    """An authority table, but here -1 or an empty score says something: leave it unscored."""

    def parse(table: Table, row: Row) -> Override:
        score = parse_number(row.cells["score"] or "-1")
        if score is None or not (0 <= score <= 100 or score == -1):
            raise table.error(row, "score", "is not from 0 to 100; to withhold a score, write -1")
        return Override(None if score == -1 else score, row.cells.get("evidence", ""))

    return _by_host(path, "score", ["evidence"], parse, encoding)


def read_labels(path: Path, encoding: str = "utf-8") -> dict[str, bool]:
    """Whether each host is authoritative. Rows with no label are left out."""

    def parse(table: Table, row: Row) -> bool | None:
        if not (text := row.cells["label"].casefold()):
            return None
        if (label := _WORDS.get(text, parse_number(text))) not in (0, 1):
            raise table.error(row, "label", "is not a label; write 1 or 0, or yes or no")
        return label == 1

    labels = _by_host(path, "label", [], parse, encoding)
    if len(set(labels.values())) < 2:
        raise InputError(f"{path} needs labels of both kinds; add hosts marked 1 and 0")
    return labels


def supply_captures(store: Store, path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Stores each row, unless it and its screenshot are as they were, and yields its host."""
    seen = set()
    with open_table(path, ["host"], _CAPTURE_COLUMNS, encoding) as table:
        if not {"text", "body", "screenshot"} & set(table.relation.columns):
            raise InputError(f"{path} has no text or screenshot column; add or rename one")
        for row in table.rows():
            if (host := _host(table, row)) in seen:
                raise table.error(row, "host", f"is a second capture of {host}; keep its home page")
            seen.add(host)
            picture = path.parent / name if (name := row.cells.get("screenshot")) else None
            try:
                file = picture and (picture.stat().st_size, picture.stat().st_mtime_ns)
            except OSError:
                problem = f"is not a file in {path.parent.absolute()}; correct or empty the cell"
                raise table.error(row, "screenshot", problem) from None
            source = hashlib.sha256(repr((row.cells, file)).encode()).hexdigest()[:32]
            store.add_hosts([host])
            try:
                if store.visit(host).source != source:
                    store.save_capture(_capture(host, row.cells, picture), source)
            except Unscored as reason:
                store.save_problem(host, str(reason))
            yield host


def _capture(host: str, cells: dict[str, str], picture: Path | None) -> Capture:
    www = "" if host_of(host) == host else "www."
    url = cells.get("url") or f"https://{www}{host}/"
    text = cells.get("text") or cells.get("body", "")
    links = re.findall(r"\S+", cells.get("links", ""))
    try:
        with Image.open(picture, formats=_PICTURES) if picture else nullcontext() as image:
            return make_capture(host, url, cells.get("title", ""), text, links, image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise Unscored("no screenshot: the file is damaged, or not PNG, JPEG or WebP") from None


def _by_host(
    path: Path,
    column: str,
    optional: Sequence[str],
    parse: Callable[[Table, Row], Value | None],
    encoding: str,
) -> dict[str, Value]:
    values: dict[str, Value] = {}
    with open_table(path, ["host", column], optional, encoding) as table:
        for row in table.rows():
            if (value := parse(table, row)) is None:
                continue
            if values.setdefault(host := _host(table, row), value) != value:
                raise table.error(row, "host", f"differs from an earlier row for {host}; keep one")
    return values


def _host(table: Table, row: Row) -> str:
    if (host := host_of(row.cells["host"])) is None:
        raise table.error(row, "host", "is not a host name; correct or remove the row")
    return host
