"""The bundled sample, which is model-written: see sample/README.md."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from authgr.data.authority import read_authority
from authgr.data.pairs import read_pairs

_FOLDER = Path(__file__).with_name("sample")
TRAIN = _FOLDER / "train.tsv"
AUTHORITY = _FOLDER / "authority.tsv"
_TRUSTED = 50  # where the paper's middle band of authority starts


class Page(BaseModel, frozen=True):
    url: str
    score: float


class Example(BaseModel, frozen=True):
    """A query that is not in the training table, with a retriever's results."""

    query: str
    candidates: list[Page]


def examples() -> list[Example]:
    return TypeAdapter(list[Example]).validate_json((_FOLDER / "examples.json").read_bytes())


def trusted_pairs() -> dict[str, dict[str, float]]:
    """The training table without its poor hosts: SFT would learn whatever was clicked."""
    authority = read_authority(AUTHORITY)
    return {
        query: {host: weight for host, weight in hosts.items() if authority[host] >= _TRUSTED}
        for query, hosts in read_pairs(TRAIN).weights.items()
    }
