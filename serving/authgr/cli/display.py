"""What commands print. Users' text is never read as markup or as terminal codes."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from typer import echo

if TYPE_CHECKING:
    from authgr.ranker.checkpoint import Checkpoint


def plain(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(text: str) -> None:
    echo(plain(text), err=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(name, overflow="fold") for name in header)
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        grid.add_row(*(plain(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a pipe has no edge to fold at
    console.print(plain(title), style="bold")
    console.print(grid)
    console.print()


def report_hosts(wanted: Iterable[str], checkpoint: "Checkpoint") -> None:
    from authgr.ranker.dictionary import HOST_TOKENS

    if long := sorted({host for host in wanted if host not in checkpoint.hosts}):
        note(f"left out {len(long):,} hosts of over {HOST_TOKENS} tokens, such as {long[0]}")
    note(f"wrote {checkpoint.path} with {len(checkpoint.hosts):,} hosts")
