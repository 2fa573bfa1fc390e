"""robots.txt, as RFC 9309 has it."""

import asyncio
from contextlib import aclosing

import httpx
from protego import Protego

from authgr.authority.pages import Unscored

PRODUCT = "authgr"

_LONGEST = 512_000  # bytes
_REDIRECTS = 5


class Unreachable(Unscored):
    """One address of a host does not answer. Another may."""


class Robots:
    def __init__(self, client: httpx.AsyncClient, seconds: float) -> None:
        self._client, self._seconds = client, seconds
        self._rules: dict[httpx.URL, Protego] = {}

    async def check(self, url: str) -> None:
        """Raises `Unscored` unless the site lets us fetch this."""
        try:
            source = httpx.URL(url).join("/robots.txt")
            if source not in self._rules:
                text = await asyncio.wait_for(self._fetch(source), self._seconds)
                self._rules[source] = Protego.parse(text)
        except TimeoutError:
            raise Unreachable("unreachable: no answer in time") from None
        except Exception as error:  # a hostile server raises more kinds than httpx wraps
            if isinstance(error, Unscored):
                raise
            raise Unreachable("unreachable: no connection") from None
        if not await asyncio.to_thread(self._rules[source].can_fetch, url, PRODUCT):
            raise Unscored("robots.txt: disallowed")

    async def _fetch(self, source: httpx.URL) -> str:
        """Redirects are followed here, because httpx would unpack their bodies without limit."""
        request = self._client.build_request("GET", source, headers={"Accept-Encoding": "gzip"})
        for _ in range(_REDIRECTS + 1):
            async with aclosing(await self._client.send(request, stream=True)) as response:
                if response.next_request is None:
                    return await _read(response)
                request = response.next_request
        return ""


async def _read(response: httpx.Response) -> str:
    if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        raise Unscored(f"robots.txt: HTTP {response.status_code}")
    if not response.is_success:
        return ""
    if "," in response.headers.get("Content-Encoding", ""):
        raise Unscored("robots.txt: compressed more than once")
    body = b""
    async for chunk in response.aiter_bytes():
        if len(body := body + chunk[:_LONGEST]) >= _LONGEST:
            break
    return body[:_LONGEST].decode("utf-8-sig", errors="replace")
