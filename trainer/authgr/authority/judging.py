"""Asking the model, and booking what it says."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from authgr.authority import changes, rubric
from authgr.authority.endpoint import Endpoint, NoReply
from authgr.authority.pages import Capture, Page, Unscored
from authgr.authority.planning import Plan
from authgr.authority.pool import for_each
from authgr.authority.settings import LOW, ScoreSettings
from authgr.authority.store import Judge, Move, Rating, Store
from authgr.authority.verdicts import BadReply, Usage, Verdict, read_usage, read_verdicts
from authgr.ranker.errors import InputError

_FAILURES_IN_A_ROW = 20


@dataclass
class Bill:
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def add(self, usage: Usage) -> None:
        self.requests += 1
        self.prompt_tokens += usage.prompt_tokens
        self.completion_tokens += usage.completion_tokens

    def __str__(self) -> str:
        tokens = f"{self.prompt_tokens:,} tokens in and {self.completion_tokens:,} out"
        return f"{self.requests:,} requests, {tokens}"


async def ask_all(
    store: Store, plan: Plan, settings: ScoreSettings, bill: Bill, on_done: Callable[[int], None]
) -> None:
    failures = 0
    retries = set(plan.retries)  # they are expected to fail, and say little of the endpoint

    async def ask(pages: list[Page]) -> None:
        nonlocal failures
        try:
            body = await endpoint.complete(build_request(store, pages, settings))
            bill.add(read_usage(body))
            verdicts = read_verdicts(body, [page.host for page in pages])
            book_verdicts(store, plan.judge, zip(pages, verdicts, strict=True))
            failures = 0
        except (NoReply, BadReply) as failure:
            book_failure(store, plan.judge, pages, failure)
            if len(pages) > 1:
                for page in pages:
                    await ask([page])
                return
            failures += pages[0].host not in retries
            if failures >= _FAILURES_IN_A_ROW:
                raise InputError(
                    f"stopped after {failures} sites in a row failed ({failure}); check that the "
                    "endpoint takes images and JSON schemas, then run again to resume"
                ) from None
        on_done(len(pages))

    async with Endpoint(settings) as endpoint:
        await for_each(plan.prompts(store, settings.sites_per_prompt), ask, settings.concurrency)


def build_request(store: Store, pages: Sequence[Page], settings: ScoreSettings) -> dict[str, Any]:
    blind = settings.modality == "text"
    captures = [Capture(page, b"" if blind else store.screenshot(page.host)) for page in pages]
    return rubric.request(captures, settings)


def book_verdicts(store: Store, judge: Judge, verdicts: Iterable[tuple[Page, Verdict]]) -> None:
    store.save_ratings(_rate(store, judge, page, verdict) for page, verdict in verdicts)


def book_failure(store: Store, judge: Judge, pages: Sequence[Page], failure: Unscored) -> None:
    """Only a bad reply about one site is held against that site's earlier score."""
    voids = isinstance(failure, BadReply) and len(pages) == 1
    store.save_failure([page.host for page in pages], judge.modality, str(failure), voids)


def _rate(store: Store, judge: Judge, page: Page, verdict: Verdict) -> tuple[Rating, Move | None]:
    problem = ""
    if verdict.rating.score < 0:
        problem = f"{verdict.rating.finding}: so the model says"
    elif verdict.addresses_rater and verdict.rating.score >= LOW:
        problem = "manipulation: the page addresses the rater"
    score = None if problem else verdict.rating.score
    details = verdict.model_dump_json()
    rating = Rating(page.host, judge, page.digest, store.now(), score, problem, details)
    last = store.rating(page.host, judge.modality)
    if not last or last.judge != judge or last.page == rating.page:
        return rating, None
    if score is None or last.score is None:
        return rating, None
    change = changes.measure(store.page(last.page), page, last.score)
    return rating, Move(change, abs(score - last.score))
