"""Scoring filled side-by-side sheets."""

import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from openpyxl import load_workbook

from authgr.data.headers import Wanted, fold_name, locate
from authgr.data.numerals import parse_number
from authgr.data.tables import open_table
from authgr.evaluation.report import Report, Table, interval, intervals, tested
from authgr.evaluation.sheet import RATINGS, Key
from authgr.evaluation.statistics import Estimate, differences, means
from authgr.ranker.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ("id", *RATINGS)
_POINTS = range(1, 6)


class Ratings(Report):
    model: str
    queries: int
    unrated: int
    identical: int
    means: dict[str, Estimate]  # of authgr and of the incumbent
    counts: dict[str, list[int]]  # of each rating, from 1 to 5
    difference: Estimate  # authgr less the incumbent
    left_less_right: Estimate
    wins: int
    ties: int
    losses: int

    def tables(self) -> list[Table]:
        rows = [[name, interval(e, ".2f"), *self.counts[name]] for name, e in self.means.items()]
        gaps = [
            ["authgr less incumbent", tested(self.difference, ".2f")],
            ["left less right", tested(self.left_less_right, ".2f")],
        ]
        outcomes = f"{self.wins:,} wins, {self.ties:,} ties, {self.losses:,} losses"
        return [
            Table(f"{self.queries:,} rated queries", ["list", "rating", *map(str, _POINTS)], rows),
            Table(outcomes, ["difference", "rating"], gaps),
        ]

    def remarks(self) -> list[str]:
        remarks = [f"{self.unrated:,} rows have no rating yet."] if self.unrated else []
        if self.identical:
            differing = self.queries + self.unrated
            overall = (self.difference.mean or 0) * differing / (differing + self.identical)
            remarks.append(
                f"{self.identical:,} more queries had the same list on both sides. "
                f"With those as ties, the difference is {overall:+.2f}."
            )
        return remarks

    def draw(self, left: "Axes", right: "Axes") -> None:
        for shift, (name, counts) in zip((-0.2, 0.2), self.counts.items(), strict=True):
            left.bar(np.array(_POINTS) + shift, counts, width=0.4, label=name)
        left.set_title("Ratings")
        left.legend()
        intervals(right, "Mean rating", self.means)


def score(sheets: Sequence[Path], key: Key, encoding: str = "utf-8") -> Ratings:
    """A query counts once, with the mean of its raters."""
    rated: dict[str, list[list[float]]] = {}  # by id: ours, the incumbent's, left, right
    for path in {path.resolve(): path for path in sheets}.values():
        for row in _rows(path, encoding):
            if not any(row[column] for column in RATINGS):
                continue
            if (side := key.ours.get(row["id"].lower())) is None:
                fix = "give the --key that was written with this sheet"
                raise InputError(f"{path}: id {row['id'][:80]!r} is not in the key; {fix}")
            pair = [_rating(path, row, column) for column in RATINGS]
            unblinded = pair if side == "left" else pair[::-1]
            rated.setdefault(row["id"].lower(), []).append(unblinded + pair)
    if not rated:
        raise InputError(f"no row is rated; fill in {' and '.join(RATINGS)}, from 1 to 5")

    ours, theirs, left, right = np.array([np.mean(rated[id], 0) for id in sorted(rated)]).T
    difference, sidedness = differences(np.column_stack([ours - theirs, left - right]))
    names = ("authgr", "incumbent")
    tallies = [Counter(row[n] for rows in rated.values() for row in rows) for n in (0, 1)]
    return Ratings(
        model=key.model,
        queries=len(rated),
        unrated=len(key.ours) - len(rated),
        identical=key.identical,
        means=dict(zip(names, means(np.column_stack([ours, theirs])), strict=True)),
        counts={n: [t[point] for point in _POINTS] for n, t in zip(names, tallies, strict=True)},
        difference=difference,
        left_less_right=sidedness,
        wins=int((ours > theirs).sum()),
        ties=int((ours == theirs).sum()),
        losses=int((ours < theirs).sum()),
    )


def _rating(path: Path, row: dict[str, str], column: str) -> float:
    if (rating := parse_number(row[column])) is None or rating not in _POINTS:
        raise InputError(
            f"{path}, id {row['id']}: {column} {row[column][:80]!r} is not 1, 2, 3, 4 or 5; "
            "rate both sides or neither"
        )
    return rating


def _rows(path: Path, encoding: str) -> list[dict[str, str]]:
    """From the workbook, or from a table that it was saved as."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        with open_table(path, _COLUMNS, encoding=encoding) as table:
            return [row.cells for row in table.rows()]
    try:
        with path.open("rb") as file:
            pages = load_workbook(file, data_only=True).worksheets
    except (KeyError, OSError, SyntaxError, ValueError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a workbook; save it as .xlsx or CSV") from None
    for page in pages:  # a rater may have put notes first
        cells = (["" if cell is None else str(cell).strip() for cell in row] for row in page.values)
        if header := next((row for row in cells if "id" in map(fold_name, row)), None):
            places = locate(path, header, Wanted(_COLUMNS))
            return [{n: row[at] for n, at in places.items()} for row in cells if row != header]
    raise InputError(f"{path} has no id column; give the sheet that `sheet export` wrote")
