"""`authgr demo`"""

import hashlib
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from authgr.cli import options
from authgr.cli.display import note, table
from authgr.cli.progress import training_progress

if TYPE_CHECKING:
    from authgr.serving.server import Server

# Training only the top of the model fits the first run into five minutes on two slow cores.
RECIPE = {"top_layers": 6, "learning_rate": 1e-3, "batch_queries": 24}


def demo(
    serve: Annotated[bool, Option("--serve", help="Keep serving, with the playground.")] = False,
    base: options.Base = "HuggingFaceTB/SmolLM2-135M",
) -> None:
    """Train on a bundled sample, start a server, and show results before and after."""
    import asyncio

    from authgr.ranker.sources import resolve
    from authgr.serving import server
    from authgr.serving.config import Arm, Config

    arms = (Arm(checkpoint=_trained(base)),)
    config = resolve(Config, arms=arms) if serve else Config(arms=arms, grpc_port=0, http_port=0)

    async def show_once() -> None:
        async with server.Server(config) as running:
            await _show(running)

    async def show_and_stay(running: "Server") -> None:
        await _show(running)
        note(f"The playground is at {running.http_url}/ and gRPC at {running.grpc_address}.")

    asyncio.run(server.serve(lambda: config, show_and_stay) if serve else show_once())


def _trained(base: str) -> Path:
    from authgr.data.demo import trusted_pairs
    from authgr.trainer.settings import TrainSettings
    from authgr.trainer.sft import train_sft

    pairs, settings = trusted_pairs(), TrainSettings.model_validate(RECIPE)
    recipe = json.dumps([base, pairs, settings.model_dump()])
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "authgr"
    out = cache / f"demo-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    if not out.exists():
        note(f"Fine-tuning {base} on the model-written sample. This happens once.")
        with training_progress() as show:
            train_sft(pairs, base, out, settings, on_step=show)
    note(f"Serving {out}")
    return out


async def _show(server: "Server") -> None:
    from authgr.data.demo import examples
    from authgr.proto import AsyncClient, Candidate

    key = server.service.deployment.config.api_key
    api_key = key.get_secret_value() if key else None
    async with AsyncClient(server.grpc_address, fail_open=False, api_key=api_key) as client:
        for example in examples():
            before = [Candidate(url=page.url, score=page.score) for page in example.candidates]
            began = time.perf_counter()
            reply = await client.rank(example.query, before)
            took = reply.fallback or f"{(time.perf_counter() - began) * 1000:.0f} ms"
            rows = [
                (f"{old.score:.2f} {old.url}", f"{new.score:.2f} {new.url}")
                for old, new in zip(before, reply.results, strict=True)
            ]
            table(f"{example.query}  ({took})", ("before", "after"), rows)
