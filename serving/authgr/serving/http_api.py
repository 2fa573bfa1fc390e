"""The HTTP transport: gRPC's calls as JSON, Cohere's rerank, probes, metrics and the playground."""

from importlib.metadata import version
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from authgr.serving.bodies import CandidateList, Deadline, documented, read_body, reply, text_header
from authgr.serving.cohere import RerankBody, rerank
from authgr.serving.errors import CallError, KeyRefusedError
from authgr.serving.messages import Call, Candidates, GenerateReply, RankReply
from authgr.serving.service import Service

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'"
)


class Candidate(BaseModel, strict=True, extra="forbid"):
    url: str
    score: float | None = None
    id: str | None = None


class GenerateBody(BaseModel, strict=True, extra="forbid"):
    query: str
    user_id: str | None = None


class RankBody(GenerateBody):
    candidates: CandidateList[Candidate] = []
    request_id: str | None = None


def create_app(service: Service) -> FastAPI:
    # FastAPI's documentation pages would load scripts from elsewhere.
    app = FastAPI(title="authgr", version=version("authgr"), docs_url=None, redoc_url=None)
    page = files("authgr.serving").joinpath("playground.html").read_bytes()

    def admit(request: Request) -> Deadline:
        service.authorise(request.headers.get("authorization", ""))
        return Deadline(request)

    @app.post("/v1/rank", response_model=RankReply, openapi_extra=documented(RankBody))
    async def rank(request: Request) -> Response:
        deadline, body = admit(request), await read_body(request, RankBody)
        candidates = Candidates(
            [item.url for item in body.candidates],
            [item.score for item in body.candidates],
            [item.id or "" for item in body.candidates],
        )
        call = Call(body.query, body.user_id or "", body.request_id or "", deadline.seconds_left())
        return await reply(request, service.rank(call, candidates))

    @app.post("/v1/generate", response_model=GenerateReply, openapi_extra=documented(GenerateBody))
    async def generate(request: Request) -> Response:
        deadline, body = admit(request), await read_body(request, GenerateBody)
        call = Call(body.query, body.user_id or "", timeout=deadline.seconds_left())
        return await reply(request, service.generate(call))

    @app.post("/v1/rerank", openapi_extra=documented(RerankBody))
    @app.post("/v2/rerank", openapi_extra=documented(RerankBody))
    async def cohere_rerank(request: Request) -> Response:
        deadline, body = admit(request), await read_body(request, RerankBody)
        user_id, request_id = (text_header(request, f"X-{n}-Id") for n in ("User", "Request"))
        call = Call(body.query, user_id, request_id, deadline.seconds_left())
        return await reply(request, rerank(service, call, body))

    @app.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> str:
        return "ok\n"

    @app.get("/readyz", response_class=PlainTextResponse)
    async def readyz() -> Response:
        ready = service.health.ready
        return PlainTextResponse("ready\n" if ready else "not ready\n", 200 if ready else 503)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        admit(request)
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def playground() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.exception_handler(CallError)
    async def refuse(_: Request, error: CallError) -> Response:
        service.metrics.refused.labels(error.code.name).inc()
        headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, KeyRefusedError) else None
        return JSONResponse({"code": error.code.name, "message": str(error)}, error.status, headers)

    @app.exception_handler(ClientDisconnect)
    async def nobody_is_listening(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=499)

    return app
