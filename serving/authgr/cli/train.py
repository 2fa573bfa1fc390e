"""`authgr train`"""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from authgr.cli import options
from authgr.cli.display import note, report_hosts, training_progress

app = Typer(help="Train a host generator.", no_args_is_help=True)


@app.command()
def sft(
    data: Annotated[Path, Option(metavar="FILE", help="A table of query, url and maybe clicks.")],
    base: options.Base,
    out: options.Out,
    authority: options.Authority = None,
    config: options.ConfigFile = None,
    epochs: Annotated[int | None, Option(metavar="N", help="[default: 1]")] = None,
    max_steps: Annotated[int | None, Option(metavar="N", help="Stop early.")] = None,
    batch_queries: Annotated[int | None, Option(metavar="N", help="[default: 16]")] = None,
    learning_rate: Annotated[float | None, Option(metavar="X", help="[default: 3e-4]")] = None,
    top_layers: Annotated[int | None, Option(metavar="N", help="Freeze the rest.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="[default: 0]")] = None,
    prompt: options.Prompt = None,
    normaliser: options.Normaliser = None,
    device: options.Device = None,
    dtype: options.DType = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Fine-tune a model to name the hosts that go with each query."""
    from authgr.data.authority import read_authority
    from authgr.data.pairs import read_pairs
    from authgr.ranker.sources import resolve
    from authgr.trainer.settings import TrainSettings

    settings = resolve(
        TrainSettings,
        config,
        epochs=epochs,
        max_steps=max_steps,
        batch_queries=batch_queries,
        learning_rate=learning_rate,
        top_layers=top_layers,
        seed=seed,
        prompt=prompt,
        normaliser=normaliser,
        device=device,
        dtype=dtype,
    )
    pairs = read_pairs(data, encoding)
    dropped = "".join(f"; dropped {count:,} with {why}" for why, count in pairs.dropped.items())
    note(f"read {pairs.rows:,} rows with {len(pairs.weights):,} queries{dropped}")
    scores = read_authority(authority, encoding) if authority else None

    from authgr.trainer.sft import train_sft

    with training_progress() as show:
        checkpoint = train_sft(pairs.weights, base, out, settings, authority=scores, on_step=show)
    report_hosts(chain.from_iterable(pairs.weights.values()), checkpoint)
