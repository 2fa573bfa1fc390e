"""The one kind of error that is the user's to fix."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_SHOWN = 5
_LISTABLE = 1000  # listing more findings than this takes too long


class InputError(ValueError):
    """A file, setting or request that cannot be used. The message names the cause, on one line."""


def describe(error: "ValidationError") -> str:
    """Pydantic's first findings on one line, each after its field, such as `arms[1].range`."""
    if error.error_count() > _LISTABLE:
        return f"{error.error_count():,} fields are unknown or wrong"
    lines = []
    for finding in error.errors(include_url=False, include_input=False)[:_SHOWN]:
        field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in finding["loc"])[1:]
        unknown = finding["type"] == "extra_forbidden"
        message = "unknown name" if unknown else finding["msg"].removeprefix("Value error, ")
        lines.append(f"{field[:100]}: {message}" if field else message)
    return "; ".join(lines)
