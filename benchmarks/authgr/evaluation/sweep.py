"""Logged lists through the server's ensemble, under every boost, scale and λ."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Annotated, NamedTuple, get_args

import numpy as np
from pydantic import Field, FiniteFloat

from authgr.evaluation.logged import Model, ResultList
from authgr.evaluation.measures import DEPTH, UNRATED, authorities, dcg, mean
from authgr.evaluation.statistics import Floats
from authgr.ranker.ensemble import LAMBDA, Incumbent, Scale, boosts_of
from authgr.ranker.request import SearchSettings
from authgr.ranker.scope import RankSettings, Scope, Weight

STATIC, FLAT = "static", "flat"
MEASURES = ("nDCG@10", "harmful@10", "authority@3", "authority@10", "changed")

Boosts = Sequence[Mapping[str, float]]  # for each list, S_auth by host


class ReplaySettings(SearchSettings, frozen=True):
    lambdas: tuple[Weight, ...] = (0.05, 0.1, 0.2, 0.4, LAMBDA, 1, 2)
    scopes: tuple[Scope, ...] = get_args(Scope)
    scales: tuple[Scale, ...] = (RankSettings().scale,)
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.5  # the share of queries that choose λ
    harmful_below: FiniteFloat = 0
    seed: int = 0


class Choice(NamedTuple):
    boost: str  # a scope, or one of the two that need no answer from the model
    scale: Scale
    weight: float


INCUMBENT = Choice("incumbent", "raw", 0)


class Sweep:
    def __init__(
        self,
        queries: Sequence[Sequence[ResultList]],
        model: Model | None,
        authority: Mapping[str, float] | None,
        settings: ReplaySettings,
    ) -> None:
        self._lists = lists = [each for group in queries for each in group]
        self._starts = np.cumsum([0, *map(len, queries)])[:-1]
        self._authority, self._settings = authority, settings
        self._boosts = dict(_boosts(lists, model, authority, settings.scopes))
        grid = product(self._boosts, dict.fromkeys(settings.scales), sorted({*settings.lambdas}))
        self.choices = [INCUMBENT, *map(Choice._make, grid)]

    def measure(self) -> dict[Choice, Floats]:
        """[queries, measures]. A query counts once, with the mean of its lists."""
        values = np.empty((len(self._lists), len(self.choices), len(MEASURES)))
        for row, each in enumerate(self._lists):
            incumbents = {scale: Incumbent(each.scores, scale) for scale in self._settings.scales}
            tops = [self._top(row, choice, incumbents) for choice in self.choices]
            measured = {top: self._measure(each, top) for top in set(tops)}
            values[row] = [measured[top] for top in tops]
        counts = np.add.reduceat(~np.isnan(values), self._starts, dtype=float)
        sums = np.add.reduceat(np.nan_to_num(values), self._starts)
        by_query = sums / np.where(counts, counts, math.nan)
        return dict(zip(self.choices, by_query.swapaxes(0, 1), strict=True))

    def promoted(self, query: int, choice: Choice) -> list[str]:
        """The hosts that rise within or into the top ten of a query's first list."""
        each = self._lists[row := self._starts[query]]
        top = self._top(row, choice, {choice.scale: Incumbent(each.scores, choice.scale)})
        risen = (place for rank, place in enumerate(top) if each.order.index(place) > rank)
        return list(dict.fromkeys(each.hosts[place] for place in risen))

    def _top(
        self, row: int, choice: Choice, incumbents: Mapping[Scale, Incumbent]
    ) -> tuple[int, ...]:
        each = self._lists[row]
        if choice == INCUMBENT:
            return tuple(each.order[:DEPTH])
        boosts = self._boosts[choice.boost][row]
        ranked = incumbents[choice.scale].boost(each.hosts, boosts, choice.weight)
        return tuple(result.place for result in ranked[:DEPTH])

    def _measure(self, each: ResultList, top: Sequence[int]) -> list[float]:
        ndcg = harmful = math.nan
        if each.grades:
            grades = [each.grades[place] for place in top]
            ndcg = dcg(grades) / (dcg(sorted(each.grades, reverse=True)) or 1)
            harmful = sum(grade < self._settings.harmful_below for grade in grades)
        hosts = [each.hosts[place] for place in top]
        scores = authorities(hosts, self._authority) if self._authority else []
        return [ndcg, harmful, mean(scores[:3]), mean(scores), [*top] != each.order[:DEPTH]]


def _boosts(
    lists: Sequence[ResultList],
    model: Model | None,
    authority: Mapping[str, float] | None,
    scopes: Sequence[Scope],
) -> Iterator[tuple[str, Boosts]]:
    hosts = {host for each in lists for host in each.hosts if host}
    if model:
        for scope in dict.fromkeys(scopes):
            yield scope, [*map(boosts_of, model.hosts_for(lists, scope))]
        yield FLAT, [dict.fromkeys(filter(model.asker.can_boost, hosts), 1.0)] * len(lists)
    if authority:
        yield STATIC, [{host: authority.get(host, UNRATED) / 100 for host in hosts}] * len(lists)
