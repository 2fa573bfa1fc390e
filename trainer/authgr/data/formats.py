"""How DuckDB is to read each table format, which is told by content rather than by name.

It reads a plain copy, strictly. Left to itself it takes a file's name for a pattern, guesses
quotes, comments and types, and reads few encodings and only one kind of line end in a file.
"""

import errno
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from gzip import GzipFile
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from authgr.data.files import decode_lines, is_parquet, open_bytes
from authgr.data.headers import HEADER_WITHIN, Header, Wanted, find_header
from authgr.data.scratch import Database, literal
from authgr.ranker.errors import InputError

NESTED = "holds a list or a record; give each value its own row"
_LINES_A_WRITE = 256


@dataclass(frozen=True)
class Source:
    scan: str  # SQL to select from
    names: list[str]  # as the file spells them
    cells: list[str]  # SQL for the value under each name
    typed: bool


def stage(
    database: Database, path: Path, copy: Path, wanted: Wanted, header: Sequence[str], encoding: str
) -> Source:
    """Write the table to `copy`, unzipped and in UTF-8, and say how to read it there."""
    with open_bytes(path) as stream:
        if is_parquet(stream):
            if isinstance(stream, GzipFile) or not path.is_file():
                with _create(copy) as file:
                    shutil.copyfileobj(stream, file)
            else:  # ten million pages would not fit in most temporary folders
                copy.symlink_to(path.absolute())
            return _parquet(database, copy)
        lines = decode_lines(stream, path, encoding)
        head = list(islice(lines, HEADER_WITHIN))
        if not any(map(str.strip, head)):
            raise InputError(f"{path} is empty; it needs a header and rows")
        if is_json(head):
            return _json_lines(database, path, chain(head, lines), copy)
        found, number = find_header(path, head, wanted, header)
        return _delimited(found, number, chain(head[number:], lines), copy)


def is_json(head: Sequence[str]) -> bool:
    """Whether these first lines are JSON. An array counts, so that its error can say why not."""
    return re.match(r"\s*\[?\s*\{", "".join(head)) is not None


def _delimited(header: Header, number: int, lines: Iterator[str], copy: Path) -> Source:
    # Titles, headers and empty rows are blanked, not removed, so that errors count them.
    padding = f" \t{header.separator}"
    body = (line if line.strip(padding) and line != header.line else "" for line in lines)
    _write(copy, chain([""] * number, body))
    cells = [f"c{at}" for at in range(len(header.names))]
    scan = _read_csv(copy, cells, header.separator, header.quote)
    return Source(scan, header.names, cells, typed=False)


def _json_lines(database: Database, path: Path, lines: Iterator[str], copy: Path) -> Source:
    # Numbered here because the errors of DuckDB's own JSON reader name the wrong line.
    _write(copy, (f"{n}\x1f{line}" if line.strip() else "" for n, line in enumerate(lines, 1)))
    scan = _read_csv(copy, ["number", "line"], separator="\x1f", quote="")
    malformed = f"FROM {scan} WHERE try(json_type(line)) IS DISTINCT FROM 'OBJECT' LIMIT 1"
    if found := database.execute(malformed).fetchone():
        number, line = found
        raise InputError(
            f"{path}, line {number}: {line[:80]!r} is not a JSON object; write one object a line"
        )
    keys = database.sql(f"SELECT DISTINCT unnest(json_keys(line)) FROM {scan}").fetchall()
    names = sorted(key for (key,) in keys)
    cells = []
    for name in names:
        member = "line, " + literal("/" + name.replace("~", "~0").replace("/", "~1"))
        nested = f"json_type({member}) IN ('ARRAY', 'OBJECT')"
        cells.append(_scalar(name, f"json_extract_string({member})", nested))
    return Source(scan, names, cells, typed=True)


def _parquet(database: Database, copy: Path) -> Source:
    scan = f"read_parquet({literal(copy)}, binary_as_string = true, hive_partitioning = false)"
    names = database.sql(f"FROM {scan}").columns
    cells = [
        _scalar(name, f"#{at}", nested=f"typeof(#{at}) SIMILAR TO '(STRUCT|MAP).*|.*]'")
        for at, name in enumerate(names, 1)
    ]
    return Source(scan, names, cells, typed=True)


def _read_csv(copy: Path, columns: Sequence[str], separator: str, quote: str) -> str:
    return f"""read_csv(
        {literal(copy)}, columns = {dict.fromkeys(columns, "VARCHAR")},
        delim = '{separator}', quote = '{quote}', escape = '{quote}', comment = '',
        header = false, auto_detect = false, strict_mode = true, hive_partitioning = false
    )"""


def _scalar(name: str, value: str, nested: str) -> str:
    """SQL for a value, which refuses a list or a record rather than spell it as text."""
    problem = literal(f"column {name!r} {NESTED}")
    return f"CASE WHEN {nested} THEN error({problem}) ELSE {value} END"


def _write(copy: Path, lines: Iterator[str]) -> None:
    with _create(copy) as file:
        while some := list(islice(lines, _LINES_A_WRITE)):
            file.write("\n".join([*some, ""]).encode())


@contextmanager
def _create(copy: Path) -> Iterator[BinaryIO]:
    try:
        with copy.open("wb") as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"no room for {copy}; set TMPDIR to a folder on a larger disk") from None
