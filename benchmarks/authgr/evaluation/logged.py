"""Logged result lists, and what a model would have answered for each."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from pydantic import BaseModel, FiniteFloat, ValidationError

from authgr.data.files import decode_lines, open_bytes
from authgr.data.lists import read_deny_list
from authgr.engines.settings import EngineSettings
from authgr.ranker.checkpoint import Checkpoint
from authgr.ranker.deny import DenyList
from authgr.ranker.ensemble import Incumbent
from authgr.ranker.errors import InputError, describe
from authgr.ranker.hosts import host_of
from authgr.ranker.prompt import normalise
from authgr.ranker.request import SearchSettings
from authgr.ranker.scope import Asker, Scope

if TYPE_CHECKING:
    from authgr.engines.generator import HostGenerator


class _Candidate(BaseModel):
    url: str
    score: float | None = None
    grade: FiniteFloat | None = None
    title: str | None = None


class _Line(BaseModel, coerce_numbers_to_str=True):
    query: str
    candidates: list[_Candidate]


class ResultList(NamedTuple):
    """Every list is by place in the request."""

    query: str  # as typed
    urls: list[str]
    titles: list[str]
    hosts: list[str]  # empty where a URL has none
    scores: list[float | None]
    grades: list[float] | None  # unjudged is 0; None if nothing was judged
    order: list[int]  # the incumbent's


def read_lists(path: Path, encoding: str = "utf-8") -> list[ResultList]:
    return list(stream_lists(path, encoding))


def stream_lists(path: Path, encoding: str = "utf-8") -> Iterator[ResultList]:
    """A Rank request a line, whose candidates may have a `grade` and a `title`."""
    found = None
    with open_bytes(path) as stream:
        for number, text in enumerate(decode_lines(stream, path, encoding), 1):
            if not text.strip():
                continue
            try:
                found = _result_list(_Line.model_validate_json(text))
            except ValidationError as error:
                fix = 'write one {"query": ..., "candidates": [{"url": ...}]} a line'
                raise InputError(f"{path}, line {number}: {describe(error)}; {fix}") from None
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
            yield found
    if found is None:
        raise InputError(f"{path} is empty; write one result list a line")


def _result_list(line: _Line) -> ResultList:
    if not normalise(line.query):
        raise InputError("query is empty; remove the line")
    scores = [candidate.score for candidate in line.candidates]
    judged = any(candidate.grade is not None for candidate in line.candidates)
    return ResultList(
        query=line.query,
        urls=[candidate.url for candidate in line.candidates],
        titles=[candidate.title or "" for candidate in line.candidates],
        hosts=[host_of(candidate.url) or "" for candidate in line.candidates],
        scores=scores,
        grades=[candidate.grade or 0 for candidate in line.candidates] if judged else None,
        order=Incumbent(scores).order,
    )


def by_query(lists: Iterable[ResultList], seed: int) -> list[list[ResultList]]:
    """Each distinct query's lists, shuffled in a way that the log's order does not affect."""
    groups: dict[bytes, list[ResultList]] = {}
    for each in lists:
        groups.setdefault(_lot(each, seed), []).append(each)
    return [groups[lot] for lot in sorted(groups)]


def sample(lists: Iterable[ResultList], count: int, seed: int) -> list[ResultList]:
    """The first list of the first `count` queries in that order. It holds few others."""
    kept: dict[bytes, ResultList] = {}
    for each in lists:
        kept.setdefault(_lot(each, seed), each)
        if len(kept) > 2 * count:
            kept = dict(sorted(kept.items())[:count])
    return [kept[lot] for lot in sorted(kept)[:count]]


def _lot(each: ResultList, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {normalise(each.query)}".encode()).digest()


class Model:
    """A checkpoint as an arm of the server has it."""

    def __init__(
        self, generator: "HostGenerator", settings: SearchSettings, deny: Iterable[str] = ()
    ) -> None:
        checkpoint = generator.checkpoint
        denied = DenyList(checkpoint.denied.union(deny), checkpoint.hosts)
        self.name = checkpoint.name
        self.asker = Asker(checkpoint.hosts, settings, denied)
        self._generator = generator

    @classmethod
    def load(
        cls,
        path: Path,
        settings: SearchSettings,
        engine: EngineSettings | None = None,
        deny: Path | None = None,
    ) -> Self:
        checkpoint, listed = Checkpoint.open(path), read_deny_list(deny) if deny else ()

        from authgr.engines.generator import HostGenerator  # after the checks: torch is slow

        return cls(HostGenerator.load(checkpoint, engine), settings, listed)

    def hosts_for(self, lists: Sequence[ResultList], scope: Scope) -> list[list[str]]:
        """The hosts to boost in each list, best first. No request is made twice."""
        requests = [
            self.asker.request(each.query, [each.hosts[p] for p in each.order], scope)
            for each in lists
        ]
        keys = [request and (normalise(request.query), request.among) for request in requests]
        distinct = {key: request for key, request in zip(keys, requests, strict=True) if request}
        answers = dict(zip(distinct, self._generator.run(distinct.values()), strict=True))
        return [answers[key].names if key else [] for key in keys]
