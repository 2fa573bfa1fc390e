"""Numbers as tables spell them."""

import math
import re

_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?", re.IGNORECASE)


def parse_number(text: str) -> float | None:
    """A finite number with a decimal point or comma and no thousands separators, or None."""
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None
