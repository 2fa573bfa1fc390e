"""The benchmarks of serving: `authgr bench engines|serve|calls|hosts|sizes`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from authgr.cli import options
from authgr.cli.bench.output import RUNS, Out, show
from authgr.ranker.errors import InputError

Queries = Annotated[
    Path | None, Option(metavar="FILE", help="One query a line.  [default: the demo's]")
]
Count = Annotated[int | None, Option(metavar="N", min=1, help="How many of the queries to time.")]


def engines(
    model: options.Model,
    queries: Queries = None,
    count: Count = 32,
    peer: Annotated[
        list[str] | None,
        Option(metavar="transformers|vllm|none", help="Repeatable.  [default: all installed]"),
    ] = None,
    batch: Annotated[
        list[int] | None,
        Option(
            metavar="N",
            min=1,
            help="A batch size for the peers. Repeatable.  [default: 4, 16, all]",
        ),
    ] = None,
    device: options.Device = None,
    dtype: options.DType = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
    out: Out = RUNS,
) -> None:
    """Our engine beside transformers and vLLM."""
    from importlib.util import find_spec

    from authgr.benchmarks.engines import PEERS, compare_engines
    from authgr.engines.settings import EngineSettings
    from authgr.ranker.checkpoint import Checkpoint
    from authgr.ranker.sources import resolve

    settings = resolve(EngineSettings, device=device, dtype=dtype, threads=threads)
    peers = [name for name in peer or filter(find_spec, PEERS) if name != "none"]
    texts = _queries(queries, encoding)
    timed, others = texts[:count], texts[count:][:64]
    show(
        compare_engines(Checkpoint.open(model), timed, others, settings, peers, batch or ()),
        out,
        "engines",
    )


def serve(
    model: Annotated[Path | None, Option(metavar="DIR", help="Start a server with this.")] = None,
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Or use this one.")] = None,
    queries: Queries = None,
    rate: Annotated[
        list[float] | None,
        Option(metavar="N", help="Calls a second. Repeatable.  [default: 0.5 to 10 × capacity]"),
    ] = None,
    seconds: Annotated[
        float | None, Option(metavar="N", help="At each rate.  [default: 20]")
    ] = None,
    deadline_ms: Annotated[float | None, Option(metavar="N", help="[default: 1000]")] = None,
    candidates: Annotated[int | None, Option(metavar="N", help="[default: 100]")] = None,
    repeats: Annotated[
        float | None, Option(metavar="X", help="Share of hits.  [default: 0.3]")
    ] = None,
    count: Count = None,
    encoding: options.Encoding = "utf-8",
    out: Out = RUNS,
) -> None:
    """Open-loop gRPC load: latency, goodput and fallbacks at each offered rate."""
    from authgr.benchmarks.load import LoadSettings, load_checkpoint, load_server
    from authgr.ranker.sources import resolve

    settings = resolve(
        LoadSettings,
        rates=rate,
        seconds=seconds,
        deadline_ms=deadline_ms,
        candidates=candidates,
        repeats=repeats,
        count=count,
    )
    if model and not address:
        report = load_checkpoint(model, _queries(queries, encoding), settings)
    elif address and not model:
        report = load_server(address, _queries(queries, encoding), settings)
    else:
        raise InputError("give either --model DIR or --address HOST:PORT")
    show(report, out, "serve")


def calls(model: options.Model, out: Out = RUNS) -> None:
    """A cached Rank through each interface, with 10 to 10,000 candidates."""
    from authgr.benchmarks.calls import time_calls

    show(time_calls(model), out, "calls")


def hosts(
    base: options.Base,
    hosts: Annotated[Path, Option(metavar="FILE", help="One host a line.")],
    grow_to: Annotated[int, Option(metavar="N", help="Also test this many, made from them.")] = 0,
    queries: Queries = None,
    count: Count = 32,
    encoding: options.Encoding = "utf-8",
    out: Out = RUNS,
) -> None:
    """What a long host list costs: packing, opening, and the trie's share of a query."""
    from authgr.benchmarks.hosts import time_host_lists
    from authgr.data.lists import read_hosts

    names, texts = read_hosts(hosts, encoding).hosts, _queries(queries, encoding)[:count]
    show(time_host_lists(base, names, grow_to, texts), out, "hosts")


def sizes(
    model: Annotated[list[Path] | None, Option(metavar="DIR", help="Repeatable.")] = None,
    shape: Annotated[list[str] | None, Option(metavar="3b|14b", help="[default: both]")] = None,
    record: Annotated[Path | None, Option(metavar="DIR", help="Replay this one's passes.")] = None,
    queries: Queries = None,
    count: Count = None,
    device: options.Device = None,
    dtype: options.DType = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
    out: Out = RUNS,
) -> None:
    """Compare checkpoints or, without --model, the paper's 3B and 14B shapes (synthetic)."""
    from authgr.benchmarks.sizes import compare_checkpoints, compare_shapes
    from authgr.benchmarks.synthetic import SHAPES, Recording
    from authgr.engines.settings import EngineSettings
    from authgr.engines.torch_engine import target_for
    from authgr.ranker.checkpoint import Checkpoint
    from authgr.ranker.sources import resolve

    if model and (shape or record):
        raise InputError("--shape and --record are for synthetic models; leave out --model")
    settings = resolve(EngineSettings, device=device, dtype=dtype, threads=threads)
    target, texts = target_for(settings), _queries(queries, encoding)
    count = count or (1024 if target.device.type == "cuda" else 32 if model else 6)
    if model:
        report = compare_checkpoints([*map(Checkpoint.open, model)], texts[:count], settings)
    else:
        recording = Recording.bundled()
        if record:
            recording = Recording.of(Checkpoint.open(record), texts[:count], settings)
        report = compare_shapes(shape or [*SHAPES], recording, count, settings)
    show(report, out, "sizes")
    if (
        target.static
        and settings.engine == "torch"
        and not all(size.static for size in report.sizes)
    ):
        raise InputError("the static path failed its check, so the eager one was timed")


def _queries(path: Path | None, encoding: str) -> list[str]:
    """Distinct, and shuffled by a fixed seed: files are often sorted by topic or source."""
    from random import Random

    from authgr.data import demo
    from authgr.data.lists import read_queries
    from authgr.data.pairs import read_pairs

    texts = [
        *dict.fromkeys(read_queries(path, encoding) if path else read_pairs(demo.TRAIN).weights)
    ]
    return Random(0).sample(texts, len(texts))
