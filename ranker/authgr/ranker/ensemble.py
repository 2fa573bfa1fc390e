"""Merging the model's hosts with the incumbent retriever's scores."""

import math
import sys
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from authgr.ranker.errors import InputError

Scale = Literal["unit", "minmax", "raw"]

LAMBDA = 0.6
PLACE_STEP = 0.05  # how far relevance falls with each place, when the incumbent gives no scores


class Ranked(NamedTuple):
    place: int  # in the request
    score: float
    relevance: float
    authority: float


def authority_score(rank: int, n: int) -> float:
    """Equation 5: S_auth of the host at `rank`, counted from 1, among n."""
    return (n - rank + 1) / n


def boosts_of(generated: Sequence[str]) -> dict[str, float]:
    return {host: authority_score(rank, len(generated)) for rank, host in enumerate(generated, 1)}


def final_score(relevance: float, authority: float, weight: float) -> float:
    """Equation 6. A host that was not generated has authority 0."""
    return relevance + weight * authority


def checked(scores: Sequence[float | None]) -> list[float]:
    """The incumbent's scores, or a fixed fall by place if it gave none."""
    given = [score for score in scores if score is not None]
    if not given:
        return [1 - PLACE_STEP * place for place in range(len(scores))]
    if len(given) < len(scores):
        place = scores.index(None)
        raise InputError(f"candidates[{place}].score is missing; score all candidates or none")
    if not all(map(math.isfinite, given)):
        place = [*map(math.isfinite, given)].index(False)
        raise InputError(f"candidates[{place}].score is {given[place]}; it must be finite")
    return given


def rescale(scores: Sequence[float], scale: Scale) -> Sequence[float]:
    """S_rel. `unit` leaves scores in [0, 1] as they are, and has no jump at either end."""
    if scale == "raw" or not scores:
        return scores
    low, high = min(scores), max(scores)
    if scale == "unit":
        low, high = min(low, 0.0), max(high, 1.0)
    span = high / 2 - low / 2  # halved, because the whole could overflow
    return [(score / 2 - low / 2) / span if span else 1.0 for score in scores]


class Incumbent:
    """The retriever's list. Its order is by score, then by place; ties and fallbacks keep it."""

    def __init__(self, scores: Sequence[float | None], scale: Scale = "unit") -> None:
        values = checked(scores)
        self.order = sorted(range(len(values)), key=values.__getitem__, reverse=True)
        self.relevance = rescale(values, scale if values == list(scores) else "raw")

    def merge(
        self, hosts: Sequence[str | None], generated: Sequence[str], weight: float = LAMBDA
    ) -> list[Ranked]:
        """Every candidate once, best first. `hosts` has each candidate's host, by place."""
        return self.boost(hosts, boosts_of(generated), weight)

    def boost(
        self, hosts: Sequence[str | None], boosts: Mapping[str, float], weight: float
    ) -> list[Ranked]:
        """The same, with any S_auth for each host."""
        ranked = []
        for place in self.order:
            relevance, authority = self.relevance[place], boosts.get(hosts[place] or "", 0.0)
            score = final_score(relevance, authority, weight)
            ranked.append(Ranked(place, score, relevance, authority))
        ranked.sort(key=attrgetter("score"), reverse=True)
        return _without_ties(ranked)


def _without_ties(ranked: list[Ranked]) -> list[Ranked]:
    """Callers sort by score again, so lower each tied score by the smallest possible step."""
    for index in range(1, len(ranked)):
        if ranked[index].score >= (above := ranked[index - 1].score):
            lower = max(math.nextafter(above, -math.inf), -sys.float_info.max)
            ranked[index] = ranked[index]._replace(score=lower)
    return ranked
