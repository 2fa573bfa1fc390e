"""The bundled sample, which is model-written: see sample/README.md."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

_FOLDER = Path(__file__).with_name("sample")
TRAIN = _FOLDER / "train.tsv"
AUTHORITY = _FOLDER / "authority.tsv"


class Page(BaseModel, frozen=True):
    url: str
    score: float


class Example(BaseModel, frozen=True):
    """A query that is not in the training table, with a retriever's results."""

    query: str
    candidates: list[Page]


def examples() -> list[Example]:
    return TypeAdapter(list[Example]).validate_json((_FOLDER / "examples.json").read_bytes())


def digest(recipe: str) -> str:
    """Changes with the sample or with how it is trained on."""
    content = TRAIN.read_bytes() + AUTHORITY.read_bytes() + recipe.encode()
    return hashlib.sha256(content).hexdigest()[:8]
