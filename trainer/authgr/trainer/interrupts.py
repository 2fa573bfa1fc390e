"""Letting Ctrl-C wait for a moment at which the work can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event; a second stops at once."""
    pressed, usual = threading.Event(), signal.default_int_handler
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) is not usual:  # then it is not ours to hold
        yield pressed
        return

    def hold(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        pressed.set()

    signal.signal(signal.SIGINT, hold)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, usual)
