"""One forward pass as arrays.

The matrix products see all queries' tokens end to end. Attention sees them in tiles: a few tokens
of one query, beside that query's cache slots. So its cost does not grow with the batch's square.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from authgr.engines.lane import Lane
from authgr.ranker.tree import visibility

TILE = 8

Array = TypeVar("Array")


class Span(NamedTuple):
    """A lane's next tokens."""

    lane: Lane
    tokens: int

    @property
    def context(self) -> int:
        return self.lane.computed + self.tokens


class Shape(NamedTuple):
    tokens: int
    tiles: int
    height: int  # tokens in a tile
    context: int  # slots beside a tile


class Layout(NamedTuple, Generic[Array]):
    ids: Array  # [tokens]
    positions: Array  # [tokens]
    slots: Array  # [tokens]; where each key and value is written
    seats: Array  # [tokens]; each token's row among the tiles
    rows: Array  # [tiles, height]; the token in each row
    context: Array  # [tiles, context]; the slots that a tile reads
    sees: Array  # [tiles, height, context]


def tight_shape(spans: Sequence[Span]) -> Shape:
    counts = [span.tokens for span in spans]
    height = counts[0] if len(spans) == 1 else min(max(counts), TILE)
    tiles = sum(-(-count // height) for count in counts)
    return Shape(sum(counts), tiles, height, max(span.context for span in spans))


def lay_out(spans: Sequence[Span], shape: Shape, scratch: int) -> Layout[NDArray[np.generic]]:
    """Spare rows, tiles and columns repeat real ones. Spare tokens write to the `scratch` slot."""
    tokens: list[tuple[int, int, int, int]] = []  # (id, position, slot, seat)
    tiles: list[tuple[int, int, int, int, int]] = []
    sees: list[int] = []
    for lane, count in spans:
        tree, places = lane.tree, range(lane.computed, lane.computed + count)
        first, seat = len(tokens), len(tiles) * shape.height - places.start
        tokens += [(tree.tokens[p], tree.positions[p], lane.start + p, seat + p) for p in places]
        sees += tree.sees[places.start : places.stop]
        tiles += [
            (row, len(tokens) - 1, lane.start, lane.shared, places[-1])
            for row in range(first, len(tokens), shape.height)
        ]
    tokens += [(0, 0, scratch, 0)] * (shape.tokens - len(tokens))
    tiles += tiles[:1] * (shape.tiles - len(tiles))

    first_row, last_row, start, shared, last_place = np.array(tiles).T[:, :, None]
    rows = np.minimum(first_row + np.arange(shape.height), last_row)
    place = np.minimum(np.arange(shape.context), last_place)
    context = np.where(place < shared, place, start + place)
    ids, positions, slots, seats = np.array(tokens).T.copy()
    return Layout(
        ids, positions, slots, seats, rows, context, visibility(sees, shape.context)[rows]
    )
