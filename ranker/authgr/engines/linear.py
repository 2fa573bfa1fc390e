"""A matrix product whose weight is laid out once for the few rows that a search pass has."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, *, pack: bool) -> None:
        super().__init__()
        self.packed = pack and _can_pack(weight)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
        if self.packed:  # oneDNN would otherwise reorder the weight on every call
            self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
        else:
            self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.packed:
            return F.linear(x, self.weight, self.bias)
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return y


def _can_pack(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    return weight.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
