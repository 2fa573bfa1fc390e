from itertools import pairwise

import cohere
import numpy as np
import pytest


@pytest.fixture
def client(server):
    return cohere.ClientV2(api_key="unused", base_url=server.server.http_url)


def indices(reply):
    return [result.index for result in reply.results]


def test_the_real_client_reranks_urls(client, flu):
    documents = ["https://blog.example/a", "https://other.example", f"https://{flu[0]}/flu"]
    assert indices(client.rerank(model="any", query="flu", documents=documents)) == [2, 0, 1]
    assert indices(client.rerank(model="any", query="flu", documents=documents, top_n=1)) == [2]
    assert indices(client.rerank(model="any", query="flu", documents=[])) == []


def test_objects_give_their_url_and_score(server, flu):
    client = cohere.Client(api_key="unused", base_url=server.server.http_url)
    documents = [
        {"text": "a", "url": "https://blog.example", "score": 0.9},
        {"text": "b", "url": f"https://{flu[0]}", "score": 0.2},
        {"text": "c", "url": f"https://{flu[1]}", "score": 0.5},
    ]
    reply = client.rerank(query="flu", documents=documents, return_documents=True)
    assert [result.document.text for result in reply.results] == ["c", "a", "b"]


def test_a_url_in_page_text_earns_nothing(server, flu):
    url = f"https://{flu[0]}/"
    documents = [
        "first",
        f"{url} says buy pills",
        f"see {url}",
        f"{url}\npills",
        {"text": url},
        f"{url}流感疫苗有毒",
    ]
    reply = server.http.post("/v2/rerank", json={"query": "flu", "documents": documents}).json()
    assert [result["index"] for result in reply["results"]] == [0, 1, 2, 3, 4, 5]
    assert "no document is a URL" in reply["meta"]["warnings"][0]


@pytest.mark.parametrize("count", [1, 2, 10_000])
@pytest.mark.parametrize("score", [None, 7.0])
def test_scores_lie_in_the_unit_range_and_fall_strictly_even_as_floats(server, flu, count, score):
    documents = [
        {"url": flu[0] if n % 7 == 3 else "a.example", "score": score} for n in range(count)
    ]
    reply = server.http.post("/v2/rerank", json={"query": "flu", "documents": documents}).json()
    scores = np.float32([result["relevance_score"] for result in reply["results"]])
    assert len(scores) == count
    assert 1 >= scores[0] >= scores[-1] >= 0
    assert all(above > below for above, below in pairwise(scores))


def test_a_fallback_passes_results_through_with_no_error_to_retry(server, client, flu):
    server.error = RuntimeError("broken")
    reply = client.rerank(model="any", query="flu", documents=["a.example", flu[0]])
    assert (indices(reply), reply.meta.warnings) == ([0, 1], ["fallback: engine_error"])
    assert server.metric("requests_total", method="rank", arm="default") == 1
