"""Reading an HTTP call: its key, its deadline and a JSON body of bounded size."""

import asyncio
import codecs
import re
import time
from collections.abc import Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, FailFast, Field, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from authgr.ranker.errors import describe
from authgr.serving.errors import MalformedError, TooLargeError
from authgr.serving.messages import CANDIDATES, ID_BYTES, MESSAGE_BYTES, QUERY_BYTES, check_parts

Body = TypeVar("Body", bound=BaseModel)
Item = TypeVar("Item")

MILLISECONDS = r"[0-9]{1,9}(\.[0-9]+)?"

CandidateList = Annotated[
    list[Item], Field(max_length=CANDIDATES, description="Score all of them or none."), FailFast()
]
# Only described here: `Call.check` enforces these, in bytes, for both transports.
Query = Annotated[str, Field(json_schema_extra={"pattern": r"\S", "maxLength": QUERY_BYTES})]
Id = Annotated[str, Field(json_schema_extra={"maxLength": ID_BYTES})]


async def read_body(request: Request, kind: type[Body]) -> Body:
    too_large = TooLargeError(f"the body is over the limit of {MESSAGE_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MESSAGE_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MESSAGE_BYTES:
            raise too_large
    check_parts(body.count(b","))
    try:
        return kind.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise MalformedError(describe(error, kind)) from None


def text_header(request: Request, name: str) -> str:
    """As UTF-8, so that an id means the same in a header as in a body. Starlette reads Latin-1."""
    try:
        return request.headers.get(name, "").encode("latin-1").decode()
    except UnicodeDecodeError:
        raise MalformedError(f"{name} must be UTF-8") from None


class Deadline:
    """The `X-Timeout-Ms` header, counted from when the call arrived."""

    def __init__(self, request: Request) -> None:
        self._began = time.monotonic()
        self._header = request.headers.get("x-timeout-ms")

    def seconds_left(self) -> float | None:
        if self._header is None:
            return None
        if not re.fullmatch(MILLISECONDS, self._header):
            raise MalformedError("X-Timeout-Ms must be a number of milliseconds")
        return float(self._header) / 1000 - (time.monotonic() - self._began)


async def reply(request: Request, work: Coroutine[Any, Any, object]) -> Response:
    """The work's result as JSON. It is cancelled if the caller hangs up, as it is under gRPC."""
    working, hanging_up = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return Response(
            to_json(working.result(), inf_nan_mode="null"), media_type="application/json"
        )
    finally:
        working.cancel()
        hanging_up.cancel()
