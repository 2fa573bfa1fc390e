"""Loading from transformers, quietly and with errors on one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from transformers.utils import logging

from authgr.ranker.errors import InputError


@contextmanager
def quietly() -> Iterator[None]:
    """Keep transformers' progress bars out of a command's output."""
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()


@contextmanager
def loading(source: Path | str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (OSError, SafetensorError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the model {source}: {cause}") from error
