"""Choosing λ on some logged queries, and reporting on the rest."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from authgr.evaluation.logged import Model, ResultList, by_query
from authgr.evaluation.measures import mean
from authgr.evaluation.report import Report, Table, number, tested
from authgr.evaluation.statistics import ALPHA, Estimate, Floats, differences
from authgr.evaluation.sweep import FLAT, INCUMBENT, MEASURES, STATIC, Choice, ReplaySettings, Sweep
from authgr.ranker.ensemble import LAMBDA

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NDCG, HARMFUL = MEASURES[:2]
_SPECS = dict(zip(MEASURES, (".3f", ".2f", ".1f", ".1f", ".0%"), strict=True))
_REGRESSIONS = 10


class Setting(BaseModel):
    boost: str
    scale: str
    weight: float  # λ
    validation: dict[str, float | None]
    measures: dict[str, float | None]  # on the other queries, like everything below
    against: dict[str, dict[str, Estimate]] = {}  # this less the incumbent or a rival, by measure

    def cells(self) -> list[str]:
        plain = self.boost == INCUMBENT.boost
        return [self.boost, *(("", "") if plain else (self.scale, f"{self.weight:g}"))]


class Regression(BaseModel):
    query: str
    before: float
    after: float
    promoted: list[str]


class Replay(Report):
    model: str | None
    queries: int
    validation_queries: int
    sweep: list[Setting]
    chosen: list[Setting]  # each boost at its best λ
    recommended: Setting | None
    regressions: list[Regression]  # of the first that was chosen

    def tables(self) -> list[Table]:
        shown = {m: s for m, s in _SPECS.items() if self.sweep[0].measures[m] is not None}
        header = ["boost", "scale", "λ", *shown]
        rows = [
            [*s.cells(), *(number(s.measures[m], spec) for m, spec in shown.items())]
            for s in self.sweep
        ]
        if self.recommended:
            header.append(f"{NDCG} in validation")
            for row, setting in zip(rows, self.sweep, strict=True):
                row.append(number(setting.validation[NDCG], ".3f"))
        tables = [Table(f"{self.queries:,} queries", header, rows)]

        paired = {m: shown[m] for m in (NDCG, HARMFUL, "authority@10") if m in shown}
        for rival in self.chosen[0].against if paired else ():
            rows = [
                [*s.cells(), *(tested(s.against[rival][m], spec) for m, spec in paired.items())]
                for s in self.chosen
                if rival in s.against
            ]
            tables.append(Table(f"Less {rival}", [*header[:3], *paired], rows))
        if self.regressions:
            rows = [
                [r.query, f"{r.before:.3f}", f"{r.after:.3f}", " ".join(r.promoted[:3])]
                for r in self.regressions
            ]
            title = f"Worst regressions in {NDCG}: {' '.join(self.chosen[0].cells())}"
            tables.append(Table(title, ["query", "before", "after", "promoted"], rows))
        return tables

    def remarks(self) -> list[str]:
        if not (best := self.recommended):
            return ["No λ is recommended: that takes graded queries in the validation split."]
        basis = f"On {self.validation_queries:,} validation queries"
        if not best.weight:
            return [
                f"{basis}, no λ raised {NDCG} without more harmful results. Keep the incumbent."
            ]
        scope = "the static table" if best.boost == STATIC else f'scope = "{best.boost}"'
        gain = best.against[INCUMBENT.boost][NDCG]
        doubt = "" if gain.p is not None and gain.p < ALPHA else ", which could be chance"
        remarks = [
            f'{basis}, the best is lambda = {best.weight:g}, {scope}, scale = "{best.scale}".',
            f"On the other {self.queries:,} it changes {NDCG} by {tested(gain, '.3f')}{doubt}.",
        ]
        if not doubt and (gain.mean or 0) < 0:
            remarks.append("That is a loss. Keep the incumbent.")
        elif (gain.mean or 0) > 0 and best.weight == max(each.weight for each in self.sweep):
            remarks.append("That is the largest λ tried, so a larger --lambda may do better.")
        return remarks

    def draw(self, left: "Axes", right: "Axes") -> None:
        incumbent, *rest = self.sweep
        graded = incumbent.measures[NDCG] is not None
        names = (NDCG, HARMFUL) if graded else ("authority@10", "changed")
        for axes, name in zip((left, right), names, strict=True):
            for label, group in groupby(rest, lambda s: f"{s.boost}, {s.scale}"):
                points = [(s.weight, s.measures[name]) for s in (incumbent, *group)]
                axes.plot(*np.array(points, dtype=float).T, marker=".", label=label)
            axes.set(title=name, xlabel="λ")
        left.legend(fontsize="small")


def replay(
    lists: Iterable[ResultList],
    model: Model | None,
    authority: Mapping[str, float] | None = None,
    settings: ReplaySettings | None = None,
) -> Replay:
    """It needs a model, an authority table or both."""
    settings = settings or ReplaySettings()
    queries = by_query(lists, settings.seed)
    split = int(settings.validation * len(queries))
    sweep = Sweep(queries, model, authority, settings)
    values = sweep.measure()
    tuning = {choice: _means(each[:split]) for choice, each in values.items()}
    held = {choice: each[split:] for choice, each in values.items()}

    graded = tuning[INCUMBENT][NDCG] is not None
    groups = (list(group) for _, group in groupby(sweep.choices[1:], lambda choice: choice.boost))
    chosen = [_best(group, tuning) if graded else _usual(group) for group in groups]
    if graded:  # the model's scopes first, since those are what a server can run
        chosen.sort(key=lambda c: (c.boost in (FLAT, STATIC), -(tuning[_same(c)][NDCG] or 0)))

    def setting(choice: Choice, rivals: Sequence[Choice] = ()) -> Setting:
        own = held[_same(choice)]
        gaps = {rival.boost: differences(own - held[_same(rival)]) for rival in rivals}
        return Setting(
            **choice._asdict(),
            validation=tuning[_same(choice)],
            measures=_means(own),
            against={name: dict(zip(MEASURES, gap, strict=True)) for name, gap in gaps.items()},
        )

    cheap = [choice for choice in chosen if choice.boost in (FLAT, STATIC)]
    best = [setting(c, [INCUMBENT] if c in cheap else [INCUMBENT, *cheap]) for c in chosen]
    before, after = held[INCUMBENT][:, 0], held[_same(chosen[0])][:, 0]
    worst = [row for row in np.argsort(after - before)[:_REGRESSIONS] if after[row] < before[row]]
    return Replay(
        model=model.name if model else None,
        queries=len(queries) - split,
        validation_queries=split,
        sweep=[*map(setting, sweep.choices)],
        chosen=best,
        recommended=best[0] if graded else None,
        regressions=[
            Regression(
                query=queries[split + row][0].query,
                before=before[row],
                after=after[row],
                promoted=sweep.promoted(split + row, chosen[0]),
            )
            for row in worst
        ],
    )


def _means(values: Floats) -> dict[str, float | None]:
    columns = zip(MEASURES, (column[~np.isnan(column)] for column in values.T), strict=True)
    return {name: mean(column) if len(column) else None for name, column in columns}


def _best(choices: list[Choice], tuning: Mapping[Choice, Mapping[str, float | None]]) -> Choice:
    """The highest nDCG with no more harm than the incumbent. Ties go to less harm, then less λ."""

    def harm(choice: Choice) -> float:
        return tuning[_same(choice)][HARMFUL] or 0

    safe = [choice for choice in choices if harm(choice) <= harm(INCUMBENT)]
    safe.append(choices[0]._replace(weight=0))
    return max(safe, key=lambda c: (tuning[_same(c)][NDCG], -harm(c), -c.weight))


def _usual(choices: list[Choice]) -> Choice:
    return min(choices, key=lambda choice: abs(choice.weight - LAMBDA))


def _same(choice: Choice) -> Choice:
    """At λ = 0, every boost is the incumbent."""
    return choice if choice.weight else INCUMBENT
