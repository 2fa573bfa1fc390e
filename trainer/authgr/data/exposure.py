"""One line of the exposure log: an enrolled Rank call."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel


class Exposure(BaseModel, frozen=True, extra="forbid"):
    format: Literal[1] = 1
    time: AwareDatetime
    request_id: str
    user: str  # a keyed hash of the user's id
    config: str  # the version of the arms, checkpoints and deny list
    arm: str
    range: tuple[float, float]
    model: str
    fallback: str
    changed: bool  # the order differs from the incumbent's
    query: str | None = None  # only if the config asks for it
