"""The lean forward pass over token trees."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from authgr.engines.families import declared
from authgr.engines.layer import Attending, Layer, Target
from authgr.engines.layout import Layout

Step = Callable[[Layer, Tensor, Tensor, Attending], Tensor]


class Decoder:
    @torch.no_grad()
    def __init__(self, model: Any, target: Target, positions: int) -> None:
        """Takes the model apart as it goes, so that two copies are never held."""
        body, config = model.model, model.config
        self.target = target
        self.embedding = target.tensor(body.embed_tokens.weight)
        tied = model.lm_head.weight is body.embed_tokens.weight
        self.output = self.embedding if tied else target.tensor(model.lm_head.weight)
        self._embedding_scale: float = declared(config, "embedding_multiplier", 1.0)
        self._gain = target.tensor(body.norm.weight)
        self._group: int = config.num_attention_heads // config.num_key_value_heads
        self._rotations = target.tensor(_rotations(body.rotary_emb, config, positions))
        self.layers: list[Layer] = []
        while body.layers:
            self.layers.append(Layer(body.layers.pop(0), config, target))

    def slot_bytes(self) -> int:
        per_layer = 2 * self.layers[0].kv_heads * self.layers[0].width
        return len(self.layers) * per_layer * self.target.dtype.itemsize

    def new_cache(self, slots: int) -> list[Tensor]:
        device, dtype, _ = self.target
        return [
            torch.empty(slots, 2 * layer.kv_heads, layer.width, device=device, dtype=dtype)
            for layer in self.layers
        ]

    def __call__(
        self, layout: Layout[Tensor], cache: Sequence[Tensor], step: Step = Layer.forward
    ) -> Tensor:
        """Each token's final hidden state, [tokens, hidden]."""
        ids, positions, slots, seats, rows, context, sees = layout
        x = F.embedding(ids, self.embedding) * self._embedding_scale
        mask = torch.where(sees, 0.0, -torch.inf).to(x.dtype)
        mask = mask[:, None, :, None].expand(-1, 1, -1, self._group, -1).flatten(2, 3)
        cos, sin = self._rotations.index_select(1, positions)
        shared = Attending(slots, seats, rows.flatten(), context.flatten(), mask, cos, sin)
        for layer, own in zip(self.layers, cache, strict=True):
            x = step(layer, x, own, shared)
        return torch.rms_norm(x, self._gain.shape, self._gain, self.layers[0].eps)


def _rotations(rotary: Any, config: Any, positions: int) -> Tensor:
    """The cosine and sine for each position and head, as `Attending` describes them."""
    table = torch.cat(rotary(torch.empty(0), torch.arange(positions)[None]))
    turning = config.num_attention_heads + config.num_key_value_heads
    heads = turning + config.num_key_value_heads
    table = table.view(2, positions, 1, 2, -1).repeat(1, 1, heads, 1, 1)
    table[1, :, :, 0] *= -1
    table[0, :, turning:], table[1, :, turning:] = 1, 0
    return table
