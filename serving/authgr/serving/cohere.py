"""Cohere's rerank API over Rank, for OpenSearch, Elasticsearch and LangChain."""

from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, BeforeValidator, PositiveInt
from typing_extensions import TypedDict

from authgr.ranker.ensemble import rescale
from authgr.serving.bodies import CandidateList, Query
from authgr.serving.errors import MalformedError
from authgr.serving.messages import Call, Candidates
from authgr.serving.service import Service

_LONGEST_URL = 2048
_GAP = 1e-6  # between neighbouring scores; callers may hold them as 32-bit floats


class Document(BaseModel, strict=True, extra="allow"):
    url: str | None = None
    score: float | None = None


def _as_document(value: object) -> object:
    """A string counts as a URL only if it is nothing else. Spam can start with one.

    Chinese and Japanese need no spaces, so a string beyond ASCII could be a whole page.
    """
    if not isinstance(value, str):
        return value
    is_url = len(value) <= _LONGEST_URL and value.isascii() and len(value.split()) == 1
    return {"url": value if is_url else None, "text": value}


class RerankBody(BaseModel, strict=True):
    """Cohere's other fields, `model` among them, are ignored."""

    query: Query
    documents: CandidateList[
        Annotated[Document, BeforeValidator(_as_document, json_schema_input_type=str | Document)]
    ]
    top_n: PositiveInt | None = None
    return_documents: bool | None = None


class Reranked(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[dict[str, Any]]


class Meta(TypedDict):
    warnings: list[str]


class RerankReply(TypedDict):
    id: str
    results: list[Reranked]
    meta: Meta


async def rerank(service: Service, call: Call, body: RerankBody) -> RerankReply:
    documents = body.documents
    candidates = Candidates(
        [document.url or "" for document in documents],
        [document.score for document in documents],
        [""] * len(documents),
    )
    try:
        reply = await service.rank(call, candidates)
    except MalformedError as error:
        raise MalformedError(str(error).replace("candidates", "documents")) from None
    count = len(documents)
    scores = rescale([result["score"] for result in reply["results"]], "minmax")

    results: list[Reranked] = []
    for place, (result, score) in enumerate(
        zip(reply["results"][: body.top_n], scores, strict=False)
    ):
        spread = score * (1 - count * _GAP) + (count - 1 - place) * _GAP
        results.append({"index": result["index"], "relevance_score": spread})
        if body.return_documents:
            results[-1]["document"] = documents[result["index"]].model_dump(exclude_none=True)

    warnings = [f"fallback: {reply['fallback']}"] if reply["fallback"] else []
    if documents and not any(result["host"] for result in reply["results"]):
        warnings.append("no document is a URL or has a url field, so the order is unchanged")
    return {"id": reply["request_id"], "results": results, "meta": {"warnings": warnings}}
