"""The one kind of error that is the user's to fix."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """A file, setting or request that cannot be used. The message names the cause, on one line."""


def describe(error: "ValidationError") -> str:
    """Pydantic's findings on one line, each after the name of its field."""
    findings = (
        (".".join(map(str, finding["loc"])), finding["msg"].removeprefix("Value error, "))
        for finding in error.errors()
    )
    return "; ".join(f"{field}: {message}" if field else message for field, message in findings)
