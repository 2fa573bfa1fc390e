"""Finding a table's columns by name, whatever their case or padding."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from authgr.ranker.errors import InputError

HEADER_WITHIN = 100  # lines

_QUOTES = {"\t": "", ",": '"', ";": '"'}  # by separator; in TSV a quote is plain text


@dataclass(frozen=True)
class Header:
    """The line of a CSV or TSV file that names its columns."""

    line: str
    separator: str

    @property
    def quote(self) -> str:
        return _QUOTES[self.separator]

    @property
    def names(self) -> list[str]:
        if not self.quote:
            return [_fold(name) for name in self.line.split(self.separator)]
        line = self.line[: csv.field_size_limit()]
        names = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        return [_fold(name) for name in names]


def as_header(line: str, required: Sequence[str]) -> Header | None:
    """The line as a header, if some separator splits it into the required names."""
    headers = (Header(line, separator) for separator in _QUOTES)
    return next((header for header in headers if set(required) <= set(header.names)), None)


def find_header(path: Path, lines: Iterator[str], required: Sequence[str]) -> tuple[Header, int]:
    """Consume the lines up to the header, and give it with its line number."""
    seen = []
    for number, line in enumerate(islice(lines, HEADER_WITHIN), 1):
        if header := as_header(line, required):
            return header, number
        seen.append(line)
    closest = max(seen, key=lambda line: (sum(n in line.lower() for n in required), bool(line)))
    raise InputError(
        f"{path}: no header names {' and '.join(required)} (line {seen.index(closest) + 1} is "
        f"{closest[:80]!r}); add one, separated by commas, semicolons, or tabs without quotes"
    )


def locate(
    path: Path, names: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    """The place among `names` of each column that is asked for and present."""
    folded = [_fold(name) for name in names]
    places = {name: folded.index(name) for name in (*required, *optional) if name in folded}
    missing = [name for name in required if name not in places]
    if missing or not places:
        wanted = " or ".join(missing or optional)
        raise InputError(f"{path} has no {wanted} column among {names!r:.200}; add or rename one")
    for name in places:
        if folded.count(name) > 1:
            raise InputError(f"{path} has two columns named {name}; rename or remove one")
    return places


def _fold(name: str) -> str:
    return name.strip().casefold()
