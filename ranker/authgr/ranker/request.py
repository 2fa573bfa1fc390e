"""What to ask a model for, and what it answers."""

import math
from collections.abc import Generator
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, PositiveInt

from authgr.ranker.deny import DenyList
from authgr.ranker.dictionary import HostDictionary
from authgr.ranker.search import Scores, Space, beam, best_first, given

Method = Literal["beam", "exact"]


class SearchSettings(BaseModel, frozen=True, extra="forbid"):
    search: Method = "beam"
    top: PositiveInt = 10  # hosts to name, which is also the beam's width
    budget: PositiveInt = 384  # nodes that exact search opens; tokens that given hosts take
    floor: Annotated[float, Field(ge=0, le=1)] = 1e-4  # the least probability of a given host


class Request(NamedTuple):
    query: str
    settings: SearchSettings = SearchSettings()
    among: tuple[str, ...] | None = None  # score these folded hosts instead of searching
    denied: DenyList | None = None  # by default, the checkpoint's


class ScoredHost(NamedTuple):
    host: str
    log_prob: float


class Found(NamedTuple):
    hosts: tuple[ScoredHost, ...]  # best first
    exhausted: bool = False  # the budget ran out, and better hosts may exist

    @property
    def names(self) -> list[str]:
        return [scored.host for scored in self.hosts]


Answering = Generator[list[int], Scores, Found]


def answer(request: Request, space: Space, hosts: HostDictionary) -> Answering:
    """Run the search that a request calls for, and name the hosts that it finds."""
    settings, floor = request.settings, 0.0
    if request.among is not None:
        allowed = (h for h in dict.fromkeys(request.among) if h not in space.denied.hosts)
        search = given(space, [hosts.leaf(h) for h in allowed if h in hosts], settings.budget)
        floor = settings.floor
    elif settings.search == "exact":
        search = best_first(space, settings.top, settings.budget)
    else:
        search = beam(space, settings.top)
    leaves, exhausted = yield from search
    likely = (ScoredHost(hosts.name(leaf), -c) for c, leaf in leaves if math.exp(-c) >= floor)
    return Found(tuple(likely), exhausted)
