"""How a model is run. Importing this needs no torch."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, PositiveInt


def _a_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise ValueError(f"must be auto, cpu, cuda or cuda:N, not {name!r}")
    return name


DType = Literal["auto", "bf16", "bfloat16", "fp32", "float32"]
Device = Annotated[str, AfterValidator(_a_device)]

OPEN_QUERIES = {"cpu": 32, "cuda": 128}  # the default, by kind of device


class EngineSettings(BaseModel, frozen=True, extra="forbid"):
    engine: Literal["torch", "vllm"] = "torch"
    device: Device = "auto"
    dtype: DType = "auto"
    threads: Annotated[int, Field(gt=0, le=4096)] | None = None  # by default, one for each core
    open_queries: PositiveInt | None = None  # searched at once
    pass_tokens: Annotated[int, Field(ge=8)] = 1024  # the most that one forward pass computes
    static_shapes: bool | None = None  # bucketed, compiled passes; the default on a GPU
    tensor_parallel: PositiveInt = 1  # vLLM: the GPUs that share the model
    gpu_memory: Annotated[float, Field(gt=0, le=1)] = 0.8  # vLLM: its share of each GPU
