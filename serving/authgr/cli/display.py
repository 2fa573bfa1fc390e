"""What commands print. Users' text is never read as markup or as terminal codes."""

import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from authgr.ranker.checkpoint import Checkpoint

_GAP = "   "  # between columns


def plain(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    show = _fold if sys.stdout and sys.stdout.isatty() else _pad
    show(plain(title), [*map(plain, header)], cells)


def _fold(title: str, header: list[str], rows: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(name, overflow="fold") for name in header)
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        grid.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(title, style="bold")
    console.print(grid)
    console.print()


def _pad(title: str, header: list[str], rows: list[list[str]]) -> None:
    """A pipe has no edge to fold at, and may take so many rows that rich would be the slow part."""
    from rich.cells import cell_len, set_cell_size

    widths = [max(map(cell_len, column)) for column in zip_longest(header, *rows, fillvalue="")]
    top, *lines = (_GAP.join(map(set_cell_size, row, widths)).rstrip() for row in (header, *rows))
    rule = "─" * (sum(widths) + len(_GAP) * (len(widths) - 1))
    print(title, top, rule, *lines, "", sep="\n", flush=True)


def report_hosts(wanted: Iterable[str], checkpoint: "Checkpoint") -> None:
    from authgr.ranker.dictionary import HOST_TOKENS

    if long := sorted({host for host in wanted if host not in checkpoint.hosts}):
        note(f"left out {len(long):,} hosts of over {HOST_TOKENS} tokens, such as {long[0]}")
    note(f"wrote {checkpoint.path} with {len(checkpoint.hosts):,} hosts")
