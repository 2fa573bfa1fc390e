"""Finding a table's columns by name, whatever their case or padding."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from authgr.ranker.errors import InputError

HEADER_WITHIN = 100  # lines

# Separators with their quotes. In TSV a quote is plain text, unless the header is quoted.
_DIALECTS = (("\t", ""), (",", '"'), (";", '"'), ("\t", '"'))
_PUBLISHED_WITHOUT_HEADER = {  # by the look of a row
    r"\d+\t.*\tD\d+\thttp.*": ("id", "query", "document", "url"),  # ORCAS
    r"D\d+\thttp.*\t.*\t.*": ("document", "url", "title", "body"),  # its pages, from MS MARCO
}


class MissingColumn(InputError):
    pass


@contextmanager
def suggesting(remedy: str) -> Iterator[None]:
    """Add a command's own way out to the error for a missing column."""
    try:
        yield
    except MissingColumn as error:
        raise InputError(f"{error}; or {remedy}") from None


@dataclass(frozen=True)
class Wanted:
    """The columns to find. `spelt` has the names to try for those that a file calls otherwise."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    spelt: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def spellings(self, column: str) -> list[str]:
        return [fold_name(name) for name in self.spelt.get(column, [column])]

    def find(self, column: str, names: Sequence[str]) -> str | None:
        return next((name for name in self.spellings(column) if name in names), None)

    def describe(self, columns: Sequence[str], joiner: str) -> str:
        return joiner.join("/".join(self.spellings(column)) for column in columns)


@dataclass(frozen=True)
class Header:
    """The line of a CSV or TSV file that names its columns."""

    line: str
    separator: str
    quote: str

    @property
    def names(self) -> list[str]:
        if not self.quote:
            return [fold_name(name) for name in self.line.split(self.separator)]
        line = self.line[: csv.field_size_limit()]
        names = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        return [fold_name(name) for name in names]


def as_header(line: str, wanted: Wanted) -> Header | None:
    """The line as a header, if some separator splits it into the required names."""
    for dialect in _DIALECTS:
        names = (header := Header(line, *dialect)).names
        if all(wanted.find(column, names) for column in wanted.required):
            return header
    return None


def find_header(
    path: Path, head: Sequence[str], wanted: Wanted, given: Sequence[str]
) -> tuple[Header, int]:
    """The header and its line number. That is 0 if the file has none and its layout is known."""
    for number, line in enumerate(head, 1):
        if header := as_header(line, wanted):
            return header, number
    first = next(filter(str.strip, head))
    known = [names for row, names in _PUBLISHED_WITHOUT_HEADER.items() if re.fullmatch(row, first)]
    for names in (given, *known):
        for separator, quote in _DIALECTS:
            if len(Header(first, separator, quote).names) == len(names):
                return Header(separator.join(names), separator, quote), 0
    if given:
        raise InputError(f"{path}: {first[:80]!r} does not have the {len(given)} cells of --header")
    closest = max(filter(str.strip, head), key=lambda line: _likeness(line, wanted))
    raise MissingColumn(
        f"{path}: no header names {wanted.describe(wanted.required, ' and ')} "
        f"(line {head.index(closest) + 1} is {closest[:80]!r}); "
        "write one, with commas, semicolons or tabs"
    )


def _likeness(line: str, wanted: Wanted) -> int:
    """To a header: how many of the required columns it names, however it separates them."""
    names = [fold_name(name) for name in re.split(r'[\t,;|"]', line)]
    return sum(wanted.find(column, names) is not None for column in wanted.required)


def locate(path: Path, names: Sequence[str], wanted: Wanted) -> dict[str, int]:
    """The place among `names` of each column that is asked for and present."""
    folded = [fold_name(name) for name in names]
    places = {}
    for column in (*wanted.required, *wanted.optional):
        if name := wanted.find(column, folded):
            if folded.count(name) > 1:
                raise InputError(f"{path} has two columns named {name}; rename or remove one")
            places[column] = folded.index(name)
    missing = [column for column in wanted.required if column not in places]
    if missing or not places:
        lacks = wanted.describe(missing or wanted.optional, " or ")
        raise MissingColumn(f"{path} has no {lacks} column among {names!r:.200}; add or rename one")
    return places


def fold_name(name: str) -> str:
    return name.strip().casefold()
