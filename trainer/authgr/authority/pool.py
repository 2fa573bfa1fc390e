"""A bounded number of workers over a lazy stream of work."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


async def for_each(
    items: Iterable[Item], work: Callable[[Item], Awaitable[None]], workers: int
) -> None:
    """After an error nothing new starts, but work under way is finished: it is paid for."""
    waiting = iter(items)
    errors: list[Exception] = []

    async def worker() -> None:
        try:
            while not errors and (item := next(waiting, None)) is not None:
                await work(item)
        except Exception as error:
            errors.append(error)

    await asyncio.gather(*(worker() for _ in range(workers)))
    if errors:
        raise errors[0]
