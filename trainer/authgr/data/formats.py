"""How DuckDB is to read each table format, which is told by content rather than by name.

It reads a plain copy, strictly. Left to itself it takes a file's name for a pattern, guesses
quotes, comments and types, and reads few encodings and only one kind of line end in a file.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from duckdb import DuckDBPyConnection

from authgr.data.files import decode_lines, is_parquet, open_bytes
from authgr.data.headers import HEADER_WITHIN, find_header
from authgr.ranker.errors import InputError


@dataclass(frozen=True)
class Source:
    scan: str  # SQL to select from
    names: list[str]  # as the file spells them
    cells: list[str]  # SQL for the value under each name
    typed: bool


def stage(
    database: DuckDBPyConnection, path: Path, copy: Path, required: Sequence[str], encoding: str
) -> Source:
    """Write the table to `copy`, unzipped and in UTF-8, and say how to read it there."""
    with open_bytes(path) as stream:
        if is_parquet(stream):
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
            return _parquet(database, copy)
        lines = decode_lines(stream, path, encoding)
        head = list(islice(lines, HEADER_WITHIN))
        start = "".join(head).lstrip()
        if not start:
            raise InputError(f"{path} is empty; it needs the columns {' and '.join(required)}")
        if start.startswith("{"):
            _write(copy, chain(head, lines))
            return _json_lines(database, copy)
        return _delimited(path, chain(head, lines), copy, required)


def _delimited(path: Path, lines: Iterator[str], copy: Path, required: Sequence[str]) -> Source:
    header, number = find_header(path, lines, required)
    # Titles, headers and empty rows are blanked, not removed, so that errors count them.
    padding = f" \t{header.separator}"
    body = (line if line.strip(padding) and line != header.line else "" for line in lines)
    _write(copy, chain([""] * number, body))
    cells = [f"c{at}" for at in range(len(header.names))]
    scan = f"""read_csv(
        {_literal(copy)}, columns = {dict.fromkeys(cells, "VARCHAR")},
        delim = '{header.separator}', quote = '{header.quote}', escape = '{header.quote}',
        comment = '', header = false, auto_detect = false, strict_mode = true,
        hive_partitioning = false
    )"""
    return Source(scan, header.names, cells, typed=False)


def _json_lines(database: DuckDBPyConnection, copy: Path) -> Source:
    scan = f"read_ndjson_objects({_literal(copy)}, hive_partitioning = false)"
    keys = database.sql(f"SELECT DISTINCT unnest(json_keys(json)) FROM {scan}").fetchall()
    names = sorted(key for (key,) in keys)
    cells = [f"json ->> {_literal('/' + name)}" for name in names]
    return Source(scan, names, cells, typed=True)


def _parquet(database: DuckDBPyConnection, copy: Path) -> Source:
    scan = f"read_parquet({_literal(copy)}, binary_as_string = true, hive_partitioning = false)"
    names = database.sql(f"FROM {scan}").columns
    return Source(scan, names, [f"#{at + 1}" for at in range(len(names))], typed=True)


def _write(copy: Path, lines: Iterable[str]) -> None:
    with copy.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def _literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"
