"""`authgr serve`"""

import os
import signal
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Option

from authgr.cli import options
from authgr.cli.failures import INTERRUPTED, note_interrupt
from authgr.ranker.errors import InputError


def serve(
    model: Annotated[Path | None, Option(metavar="DIR", help="Serve one checkpoint.")] = None,
    config: options.ConfigFile = None,
    check: Annotated[bool, Option("--check", help="Validate and load, then exit.")] = False,
    host: Annotated[str | None, Option(metavar="IP", help="[default: 127.0.0.1]")] = None,
    grpc_port: Annotated[int | None, Option(metavar="N", help="[default: 50051]")] = None,
    http_port: Annotated[int | None, Option(metavar="N", help="[default: 8080]")] = None,
    search: options.Search = None,
    engine: options.Engine = None,
    device: options.Device = None,
    dtype: options.DType = None,
    threads: options.Threads = None,
) -> None:
    """Serve Rank and Generate over gRPC and HTTP. SIGHUP reloads; SIGTERM drains."""
    from authgr.ranker.sources import resolve
    from authgr.serving.config import Arm, Config

    checkpoint = model or (None if config else os.getenv("AUTHGR_MODEL"))
    if bool(checkpoint) == bool(config):
        raise InputError("give either --model DIR or --config FILE")
    if config and search:
        raise InputError("with --config, set search in each arm")

    def read_config() -> Config:
        return resolve(
            Config,
            config,
            arms=[resolve(Arm, checkpoint=checkpoint, search=search)] if checkpoint else None,
            host=host,
            grpc_port=grpc_port,
            http_port=http_port,
            engine=engine,
            device=device,
            dtype=dtype,
            threads=threads,
        )

    settings = read_config()
    if not check:  # these hold until the server sets its own
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGINT, _abandon)

    from authgr.serving import server

    if check:
        print(f"ok: config {server.check(settings).version}")
    else:
        server.run(read_config)


def _abandon(*_: object) -> NoReturn:
    """Nothing is written yet, and an orderly exit would wait minutes for the model to load."""
    note_interrupt()
    os._exit(INTERRUPTED)
