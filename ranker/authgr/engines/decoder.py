"""One lean forward pass over token trees, for Llama, Qwen 2 and 3, and HyperCLOVAX.

The weights are rearranged once so that a layer takes few operations: projections of one input are
merged, the norms' gains are folded in, and query heads are ordered by their place in a group.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from authgr.engines.layout import Layout
from authgr.engines.linear import Linear


class Target(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    static: bool  # compiled for fixed shapes, which rules out packed weights

    def tensor(self, values: Tensor) -> nn.Parameter:
        return nn.Parameter(values.detach().to(self.device, self.dtype), requires_grad=False)

    def linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        bias = None if bias is None else self.tensor(bias)
        return Linear(self.tensor(weight).data, bias, pack=not self.static)


class Attending(NamedTuple):
    """What every layer of a pass shares."""

    layout: Layout[Tensor]
    cos: Tensor  # [tokens, 1, width]
    sin: Tensor  # [tokens, 1, width]; its first half is negated
    mask: Tensor  # [tiles, 1, height * group, context]; additive


class Layer(nn.Module):
    def __init__(self, source: Any, config: Any, target: Target) -> None:
        super().__init__()
        attention, mlp = source.self_attn, source.mlp
        self.heads: int = config.num_attention_heads
        self.kv_heads: int = config.num_key_value_heads
        self.width: int = attention.head_dim
        self.scale: float = attention.scaling
        self.eps: float = config.rms_norm_eps
        self.residual: float = getattr(config, "residual_multiplier", 1.0)

        size = self.heads * self.width
        regrouped = torch.arange(size).view(self.kv_heads, -1, self.width).transpose(0, 1).flatten()
        weight, bias = _merge(
            source.input_layernorm, *(getattr(attention, f"{n}_proj") for n in "qkv")
        )
        order = torch.cat([regrouped, torch.arange(size, len(weight))])
        self.qkv = target.linear(weight[order], None if bias is None else bias[order])
        self.out = target.linear(attention.o_proj.weight[:, regrouped], attention.o_proj.bias)
        self.gate_up = target.linear(
            *_merge(source.post_attention_layernorm, mlp.gate_proj, mlp.up_proj)
        )
        self.down = target.linear(mlp.down_proj.weight, mlp.down_proj.bias)

        self.qk_gain = self.attention_gain = self.mlp_gain = None
        if hasattr(attention, "q_norm"):  # Qwen 3
            gains = [attention.q_norm.weight] * self.heads + [
                attention.k_norm.weight
            ] * self.kv_heads
            self.qk_gain = target.tensor(torch.stack(gains))
        if getattr(config, "use_post_norm", False):  # HyperCLOVAX
            self.attention_gain = target.tensor(source.post_norm1.weight)
            self.mlp_gain = target.tensor(source.post_norm2.weight)

    def forward(self, x: Tensor, cache: Tensor, shared: Attending) -> Tensor:
        """x is [tokens, hidden], and the cache [slots, 2 * kv_heads, width]."""
        x = self._add(x, self.out(self._attend(self._norm(x), cache, shared)), self.attention_gain)
        gate, up = self.gate_up(self._norm(x)).chunk(2, dim=-1)
        return self._add(x, self.down(F.silu(gate) * up), self.mlp_gain)

    def _attend(self, x: Tensor, cache: Tensor, shared: Attending) -> Tensor:
        layout, cos, sin, mask = shared
        qkv = self.qkv(x).view(len(x), -1, self.width)
        qk = qkv[:, : self.heads + self.kv_heads]
        if self.qk_gain is not None:
            qk.copy_(self._norm(qk) * self.qk_gain)
        turned = qk.roll(self.width // 2, -1)
        qk.mul_(cos).addcmul_(turned, sin)
        cache.index_copy_(0, layout.slots, qkv[:, self.heads :])

        # The query heads that share a key head stand as extra rows: [tiles, kv_heads, rows, width].
        tiled = (len(mask), -1, self.kv_heads, self.width)
        q = qkv[:, : self.heads].index_select(0, layout.rows.flatten()).view(tiled).transpose(1, 2)
        kv = cache.index_select(0, layout.context.flatten()).unflatten(0, layout.context.shape)
        k, v = kv.transpose(1, 2).chunk(2, dim=1)
        mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=self.scale)
        rows = mixed.transpose(1, 2).reshape(-1, self.heads * self.width)
        return rows.index_select(0, layout.seats)

    def _norm(self, x: Tensor, gain: Tensor | None = None) -> Tensor:
        return torch.rms_norm(x, x.shape[-1:], gain, self.eps)

    def _add(self, x: Tensor, update: Tensor, gain: Tensor | None) -> Tensor:
        return x.add(update if gain is None else self._norm(update, gain), alpha=self.residual)


Step = Callable[[Layer, Tensor, Tensor, Attending], Tensor]


class Decoder:
    def __init__(self, model: Any, target: Target, positions: int) -> None:
        """Takes the model apart as it goes, so that two copies are never held."""
        body, config = model.model, model.config
        self.target = target
        self.embedding = target.tensor(body.embed_tokens.weight)
        tied = model.lm_head.weight is body.embed_tokens.weight
        self.output = self.embedding if tied else target.tensor(model.lm_head.weight)
        self._embedding_scale: float = getattr(config, "embedding_multiplier", 1.0)
        self._gain = target.tensor(body.norm.weight)
        self._group: int = config.num_attention_heads // config.num_key_value_heads

        cos, sin = body.rotary_emb(torch.empty(0), torch.arange(positions)[None])
        sin[..., : sin.shape[-1] // 2] *= -1
        self._rotations = target.tensor(torch.stack([cos[0], sin[0]])[:, :, None])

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
        x = F.embedding(layout.ids, self.embedding) * self._embedding_scale
        cos, sin = self._rotations.index_select(1, layout.positions)
        mask = torch.where(layout.sees, 0.0, -torch.inf).to(x.dtype)
        mask = mask[:, None, :, None].expand(-1, 1, -1, self._group, -1).flatten(2, 3)
        shared = Attending(layout, cos, sin, mask)
        for layer, own in zip(self.layers, cache, strict=True):
            x = step(layer, x, own, shared)
        return torch.rms_norm(x, x.shape[-1:], self._gain, self.layers[0].eps)


def _merge(norm: Any, *projections: nn.Linear) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of one product that applies a norm's gain, then all the projections."""
    weight = torch.cat([projection.weight for projection in projections]).float() * norm.weight
    biased = projections[0].bias is not None
    return weight, torch.cat([projection.bias for projection in projections]) if biased else None
