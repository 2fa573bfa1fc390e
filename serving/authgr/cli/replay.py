"""`authgr replay`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from authgr.cli import options
from authgr.cli.reports import Budget, Deny, Log, Plot, Scores, show
from authgr.ranker.errors import InputError


def replay(
    log: Log,
    model: Annotated[Path | None, Option(metavar="DIR", help="A checkpoint.")] = None,
    authority: Scores = None,
    weight: Annotated[
        list[float] | None,
        Option("--lambda", metavar="X", help="Repeatable.  [default: seven, from 0.05 to 2]"),
    ] = None,
    scope: Annotated[
        list[str] | None, Option(metavar="generated|candidates", help="[default: both]")
    ] = None,
    scale: Annotated[
        list[str] | None, Option(metavar="unit|minmax|raw", help="Repeatable.  [default: unit]")
    ] = None,
    validation: Annotated[
        float | None, Option(metavar="SHARE", help="Queries that choose λ.  [default: 0.5]")
    ] = None,
    harmful_below: Annotated[
        float | None, Option(metavar="GRADE", help="Lower grades are harmful.  [default: 0]")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Of the split.  [default: 0]")] = None,
    deny: Deny = None,
    as_json: options.Json = False,
    plot: Plot = None,
    search: options.Search = None,
    budget: Budget = None,
    engine: options.Engine = None,
    device: options.Device = None,
    dtype: options.DType = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Rerank logged result lists, and choose λ."""
    from authgr.data.authority import read_authority
    from authgr.engines.settings import EngineSettings
    from authgr.evaluation.logged import Model, read_lists
    from authgr.evaluation.replay import replay
    from authgr.evaluation.sweep import ReplaySettings
    from authgr.ranker.sources import resolve

    if not (model or authority):
        raise InputError("there is nothing to boost with; give --model, --authority or both")
    if deny and not model:
        raise InputError("--deny applies to the model's hosts; give --model, or leave it out")
    settings = resolve(
        ReplaySettings,
        lambdas=weight,
        scopes=scope,
        scales=scale,
        validation=validation,
        harmful_below=harmful_below,
        seed=seed,
        search=search,
        budget=budget,
    )
    running = resolve(EngineSettings, engine=engine, device=device, dtype=dtype, threads=threads)
    lists = read_lists(log, encoding)
    scores = read_authority(authority, encoding) if authority else None
    loaded = Model.load(model, settings, running, deny) if model else None
    show(replay(lists, loaded, scores, settings), as_json, plot)
