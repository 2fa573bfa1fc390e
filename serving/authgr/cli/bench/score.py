"""`authgr bench score`"""

from typing import Annotated

from typer import Option

from authgr.cli.bench.output import RUNS, Out, show


def score(
    hosts: Annotated[
        list[int] | None,
        Option(
            metavar="N",
            min=1,
            help="A run's size; TMPDIR needs 75 kB a host. Repeatable.  [default: 10000, 100000]",
        ),
    ] = None,
    sites: Annotated[int, Option(metavar="N", min=1, help="In the simulated history.")] = 2000,
    weeks: Annotated[int, Option(metavar="N", min=1, help="Its length.")] = 12,
    seed: Annotated[int, Option(metavar="N")] = 0,
    out: Out = RUNS,
) -> None:
    """Authority scoring without a model: time, memory, and what incremental rescoring saves."""
    from authgr.benchmarks.rescoring import simulate
    from authgr.benchmarks.scoring import ScoringReport, measure_run

    runs = [measure_run(count) for count in hosts or (10_000, 100_000)]
    show(ScoringReport(runs=runs, sites=sites, history=simulate(sites, weeks, seed)), out, "score")
