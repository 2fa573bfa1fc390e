"""How a model is trained. Importing this needs no torch."""

from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from authgr.engines.settings import Device, DType
from authgr.ranker.trie import Normaliser


class PackSettings(BaseModel, frozen=True, extra="forbid"):
    """Left unset, each is the base checkpoint's, if the base is one."""

    prompt: str | None = None
    normaliser: Normaliser | None = None


class TrainSettings(PackSettings, frozen=True):
    """The defaults suit a small model and a few thousand queries."""

    epochs: PositiveInt = 1
    max_steps: PositiveInt | None = None
    batch_queries: PositiveInt = 16
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 3e-4
    top_layers: PositiveInt | None = None  # train only these and the head; by default, everything
    tree_tokens: PositiveInt = 512  # a step's tokens are split into trees of about this size
    seed: NonNegativeInt = 0
    device: Device = "auto"
    dtype: DType = "auto"  # of the arithmetic; the weights stay in fp32
