"""Running a pass eagerly, in exactly the shape that it has."""

from collections.abc import Sequence

from torch import Tensor

from authgr.engines.decoder import Decoder
from authgr.engines.devices import upload
from authgr.engines.layout import Layout, Shape, Span, lay_out, tight_shape


class Passes:
    """Owns the key-value cache, which is allocated once. Its last slot is scratch."""

    def __init__(self, decoder: Decoder, cache: Sequence[Tensor]) -> None:
        self.decoder = decoder
        self.cache = cache

    def shape(self, spans: Sequence[Span]) -> Shape:
        """The shape that these spans would run in. Any room in it is free to fill."""
        return tight_shape(spans)

    def run(self, spans: Sequence[Span]) -> Tensor:
        """The spans' hidden states, end to end."""
        return self.decoder(self.inputs(spans, tight_shape(spans)), self.cache)

    def inputs(self, spans: Sequence[Span], shape: Shape) -> Layout[Tensor]:
        arrays = lay_out(spans, shape, scratch=len(self.cache[0]) - 1)
        return Layout(*(upload(array, self.decoder.target.device) for array in arrays))
