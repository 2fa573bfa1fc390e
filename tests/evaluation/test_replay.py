import asyncio
from statistics import fmean

import ir_measures
import pytest

from authgr.evaluation.logged import Model, by_query, read_lists
from authgr.evaluation.replay import replay
from authgr.ranker.errors import InputError
from authgr.ranker.request import SearchSettings
from authgr.serving.config import Config
from authgr.serving.deployment import Deployment
from authgr.serving.messages import Call, Candidates
from authgr.serving.service import Service


def served(results, **settings):
    """Each list's places, in the order that the server's Rank gives."""

    async def rank():
        service, orders = Service(Deployment.load(Config(dtype="fp32", **settings))), []
        for each in results:
            urls, scores = ([c[field] for c in each["candidates"]] for field in ("url", "score"))
            reply = await service.rank(Call(each["query"]), Candidates(urls, scores, urls))
            assert not reply["fallback"]
            orders.append([result["index"] for result in reply["results"]])
        service.close()
        return orders

    return asyncio.run(rank())


def graded(query, *grades):
    """With the table `scores`, the last result rises a place for each 0.1 of λ, and no other."""
    urls = [*(f"plain{n}.com" for n in range(len(grades) - 1)), "good.gov"]
    return {
        "query": query,
        "candidates": [{"url": u, "grade": g} for u, g in zip(urls, grades, strict=True)],
    }


@pytest.fixture
def scores(lines):
    return lines("scores.csv", "host,score", "good.gov,100")


@pytest.mark.parametrize(("scope", "scale"), [("generated", "unit"), ("candidates", "minmax")])
def test_it_measures_the_servers_own_order_as_ir_measures_does(
    report, checkpoint, oracle, results, lines, scope, scale
):
    deny = lines("deny.txt", oracle.beam("query 0")[0][0])
    arm = {"checkpoint": checkpoint.path, "scope": scope, "scale": scale, "lambda": 0.3}
    orders = dict(enumerate(served(results, arms=[arm], deny=deny)))
    grades = {n: [c["grade"] for c in each["candidates"]] for n, each in enumerate(results)}
    qrels = {str(n): {str(place): g for place, g in enumerate(grades[n])} for n in grades}
    run = {str(n): {str(place): -rank for rank, place in enumerate(orders[n])} for n in orders}

    replayed = report(
        *("replay", "--log", lines("log.jsonl", *results), "--model", checkpoint.path),
        *("--scope", scope, "--scale", scale, "--lambda", 0.3, "--deny", deny),
        *("--validation", 0, "--dtype", "fp32"),
    )
    incumbent, ours, flat = (setting["measures"] for setting in replayed["sweep"])
    (ndcg,) = ir_measures.calc_aggregate([ir_measures.nDCG @ 10], qrels, run).values()
    assert ours["nDCG@10"] == pytest.approx(ndcg)
    assert ours["harmful@10"] == fmean(
        sum(grades[n][p] < 0 for p in orders[n][:10]) for n in orders
    )
    assert len({each["nDCG@10"] for each in (incumbent, ours, flat)}) == 3
    assert replayed["recommended"] is None


def test_the_model_is_asked_once_for_a_query_and_scope(generator, results, lines, monkeypatch):
    asked, submit = [], generator.submit
    monkeypatch.setattr(generator, "submit", lambda request: asked.append(1) or submit(request))
    again = [each | {"query": each["query"].upper()} for each in results]
    log = lines("log.jsonl", *results, *again, graded("no known host", 0, 1))
    replayed = replay(read_lists(log), Model(generator, SearchSettings()), {"good.gov": 100})
    assert len(asked) == 2 * len(results)
    assert (replayed.validation_queries, replayed.queries) == (4, 5)
    assert replayed.recommended.boost in ("generated", "candidates")
    assert list(replayed.recommended.against) == [
        "incumbent",
        *(s.boost for s in replayed.chosen[2:]),
    ]


def test_lambda_comes_from_the_validation_queries_alone(output, report, lines, scores, tmp_path):
    log = lines("log.jsonl", *(graded(f"q{n}", 0) for n in range(8)))
    order = [group[0].query for group in by_query(read_lists(log), seed=0)]
    helped = [graded(query, 0, 0, 0, 3) for query in order[:4]]
    hurt = [graded(order[4], 1, 0, 0, 0), graded(order[5], 0, 1, 0, 0)]
    log = lines("log.jsonl", *hurt, *helped, *(graded(query, 1) for query in order[6:]))
    command = ("replay", "--log", log, "--authority", scores)
    replayed = report(*command)
    assert replayed["recommended"]["weight"] == 0.4  # the least that lifts it three places
    assert replayed["recommended"]["measures"]["changed"] == 0.5
    worst = replayed["regressions"]
    assert [(r["query"], r["promoted"]) for r in worst] == [(q, ["good.gov"]) for q in order[4:6]]
    assert (worst[0]["before"], worst[0]["after"]) == pytest.approx((1, 0.6309), abs=1e-4)
    assert "could be chance" in output(*command, "--plot", tmp_path / "sweep.png")
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_lambda_that_lets_in_harm_is_not_recommended(output, lines, scores):
    helped, harmed = graded("a", 0, 1), graded("a", *[0] * 10, -1)
    log = lines("log.jsonl", helped, harmed, helped | {"query": "b"}, harmed | {"query": "b"})
    command = ("replay", "--log", log, "--authority", scores, "--lambda", 2)
    assert "Keep the incumbent" in output(*command)
    assert "lambda = 2" in output(*command, "--harmful-below", -5)


def test_a_lambda_that_only_removes_harm_is_recommended(report, lines, scores):
    log = lines("log.jsonl", *(graded(query, 1, *[0] * 8, -1, 0) for query in "ab"))
    best = report("replay", "--log", log, "--authority", scores)["recommended"]
    assert (best["weight"] > 0, best["measures"]["harmful@10"]) == (True, 0)


def test_a_lambda_that_loses_on_the_other_queries_is_advised_against(output, lines, scores):
    log = lines("log.jsonl", *(graded(f"q{n}", 0) for n in range(16)))
    order = [group[0].query for group in by_query(read_lists(log), seed=0)]
    rows = (graded(query, n >= 8, n < 8) for n, query in enumerate(order))
    text = output("replay", "--log", lines("log.jsonl", *rows), "--authority", scores)
    assert text.endswith("That is a loss. Keep the incumbent.\n")


def test_a_log_with_no_grades_still_shows_what_changes(output, report, lines, scores):
    log = lines("log.jsonl", graded("a", None, None), graded("b", None), graded("c", None))
    command = ("replay", "--log", log, "--authority", scores, "--validation", 0)
    measures = report(*command)["chosen"][0]["measures"]
    assert (measures["nDCG@10"], measures["changed"]) == (None, 1 / 3)
    assert "No λ is recommended" in output(*command, "--plot", log.with_name("plot.png"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query,url", "line 2: Invalid JSON"),
        ({"query": "a", "results": []}, "line 2: candidates: Field required"),
        ({"query": " ", "candidates": []}, "line 2: query is empty"),
        (graded("a", "good"), r"candidates\[0\].grade"),
        ({"query": "a", "candidates": [{"url": "a", "score": 1}, {"url": "b"}]}, "all candidates"),
    ],
)
def test_a_bad_line_is_named(lines, line, message):
    with pytest.raises(InputError, match=message):
        read_lists(lines("log.jsonl", graded("a", 1), line))


def test_a_deny_list_is_not_ignored_silently(output, lines, scores):
    log, deny = lines("log.jsonl", graded("a", 1)), lines("deny.txt", "good.gov")
    with pytest.raises(InputError, match="give --model"):
        output("replay", "--log", log, "--authority", scores, "--deny", deny)


@pytest.mark.parametrize("helps", [True, False])
def test_a_larger_lambda_is_suggested_only_after_a_gain(output, lines, scores, helps):
    log = lines("log.jsonl", graded("a", 0), graded("b", 0))
    (first,), (second,) = by_query(read_lists(log), seed=0)
    log = lines("log.jsonl", graded(first.query, 0, 1), graded(second.query, 1 - helps, +helps))
    text = output("replay", "--log", log, "--authority", scores, "--lambda", 1)
    assert ("a larger --lambda" in text) == helps
