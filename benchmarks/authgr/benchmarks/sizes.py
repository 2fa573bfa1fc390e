"""What a model's size costs: trained checkpoints side by side, or the paper's 3B and 14B shapes."""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice

from matplotlib.axes import Axes
from pydantic import BaseModel

from authgr.benchmarks.report import Latency, Report, Table, bars, figure
from authgr.benchmarks.synthetic import SHAPES, Recording, synthetic_generator
from authgr.benchmarks.timing import is_static, one_at_a_time, runner, throughput
from authgr.engines.generator import HostGenerator
from authgr.engines.settings import EngineSettings
from authgr.engines.torch_engine import target_for
from authgr.ranker.checkpoint import Checkpoint
from authgr.ranker.errors import InputError


class Size(BaseModel):
    name: str
    latency: Latency
    throughput: float  # queries a second
    static: bool


class SizesReport(Report):
    device: str
    dtype: str
    sizes: list[Size]
    recording: Recording | None = None  # what was replayed, if the weights were random

    def tables(self) -> list[Table]:
        kind = f"Synthetic, replaying {self.recording.source}" if self.recording else "Checkpoints"
        rows = [
            (s.name, *s.latency.cells(), figure(s.throughput), "static" if s.static else "eager")
            for s in self.sizes
        ]
        count = self.sizes[0].latency.count
        title = f"{kind}: {count} queries, {self.dtype} on {self.device}; {self.machine}"
        return [Table(title, ("model", "p50 ms", "p95", "p99", "queries/s", "path"), rows)]

    def draw(self, left: Axes, right: Axes) -> None:
        bars(left, "Median latency, ms", {size.name: size.latency.p50 for size in self.sizes})
        bars(right, "Queries a second", {size.name: size.throughput for size in self.sizes})


def compare_checkpoints(
    checkpoints: Iterable[Checkpoint], queries: Sequence[str], settings: EngineSettings
) -> SizesReport:
    sizes = [_measure(c.name, HostGenerator.load(c, settings), queries) for c in checkpoints]
    return _report(sizes, settings)


def compare_shapes(
    names: Sequence[str], recording: Recording, count: int, settings: EngineSettings
) -> SizesReport:
    if unknown := set(names) - SHAPES.keys():
        raise InputError(f"there is no shape {min(unknown)}; choose from {', '.join(SHAPES)}")
    queries = list(islice(cycle(recording.queries()), count))
    sizes = [
        _measure(
            f"{name} (synthetic)", synthetic_generator(SHAPES[name], recording, settings), queries
        )
        for name in names
    ]
    return _report(sizes, settings, recording)


def _measure(name: str, generator: HostGenerator, queries: Sequence[str]) -> Size:
    run = runner(generator)
    run(queries[:1])
    return Size(
        name=name,
        latency=Latency.of(one_at_a_time({name: run}, queries)[name].seconds),
        throughput=throughput(run, queries, len(queries)),
        static=is_static(generator),
    )


def _report(
    sizes: list[Size], settings: EngineSettings, recording: Recording | None = None
) -> SizesReport:
    device, dtype, _ = target_for(settings)
    name = str(dtype).removeprefix("torch.")
    return SizesReport(device=str(device), dtype=name, sizes=sizes, recording=recording)
