"""The `authgr` command."""

import io
import sys
from typing import Annotated

import typer

from authgr.cli import (
    bench,
    demo,
    evaluate,
    experiment,
    generate,
    pack,
    prepare,
    rank,
    replay,
    score,
    serve,
    sheet,
    train,
)
from authgr.ranker.errors import InputError

app = typer.Typer(
    name="authgr",
    help="Authority-aware ranking: a small language model names the hosts to trust for a query.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in {
    "demo": demo.demo,
    "prepare": prepare.prepare,
    "score": score.score,
    "train": train.train,
    "pack": pack.pack,
    "generate": generate.generate,
    "serve": serve.serve,
    "rank": rank.rank,
    "eval": evaluate.evaluate,
    "replay": replay.replay,
    "experiment": experiment.experiment,
}.items():
    app.command(name)(command)
app.add_typer(sheet.app, name="sheet")
app.add_typer(bench.app, name="bench")


@app.callback()
def _launched(local_rank: Annotated[int, typer.Option("--local_rank", hidden=True)] = 0) -> None:
    pass  # DeepSpeed's launcher passes this flag as well as the variable, which is what we read


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="authgr")
    except (InputError, OSError) as error:
        sys.exit(f"authgr: {error}")
