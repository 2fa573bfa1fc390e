"""What commands print. Users' text is never read as markup or as terminal codes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from typer import echo

if TYPE_CHECKING:
    from authgr.ranker.checkpoint import Checkpoint
    from authgr.trainer.loop import Step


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


@contextmanager
def training_progress() -> Iterator[Callable[["Step"], None]]:
    """A bar on a terminal, and a line every tenth of the way in a log."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("loading", total=None)

        def show(step: "Step") -> None:
            bar.update(
                task, completed=step.done, total=step.total, description=f"loss {step.loss:.2f}"
            )
            if bar.disable and 10 * step.done // step.total > 10 * (step.done - 1) // step.total:
                note(f"step {step.done}/{step.total}, loss {step.loss:.2f}")

        yield show


def report_hosts(wanted: Iterable[str], checkpoint: "Checkpoint") -> None:
    from authgr.ranker.dictionary import HOST_TOKENS

    if long := sorted({host for host in wanted if host not in checkpoint.hosts}):
        note(f"left out {len(long):,} hosts of over {HOST_TOKENS} tokens, such as {long[0]}")
    note(f"wrote {checkpoint.path} with {len(checkpoint.hosts):,} hosts")
