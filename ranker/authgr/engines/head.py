"""The output layer: from hidden states to the log-probabilities of trie nodes' children."""

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig

from authgr.engines.devices import upload
from authgr.engines.families import declared
from authgr.ranker.trie import Edges, Normaliser


class Head(nn.Module):
    """Shared by training and both engines. Under `trie` it reads only the children's rows."""

    def __init__(self, weight: Tensor, config: PreTrainedConfig, normaliser: Normaliser) -> None:
        super().__init__()
        self.weight = weight  # [vocabulary, hidden]
        self.normaliser = normaliser
        self.scale = _logit_scale(config)
        self.cap: float | None = declared(config, "final_logit_softcapping", None)

    def forward(self, hidden: Tensor, edges: Edges) -> Tensor:
        """[nodes, hidden] to [edges], in fp32."""
        row = upload(edges.row, hidden.device)
        if self.normaliser == "vocab":
            logits = self._logits(hidden, self.weight)
            return logits[row, upload(edges.token, hidden.device)] - logits.logsumexp(-1)[row]

        wanted = np.zeros(len(self.weight), np.bool_)
        wanted[edges.token] = True
        tokens = np.flatnonzero(wanted)
        column = np.empty(len(wanted), np.int64)
        column[tokens] = np.arange(len(tokens))
        rows = self.weight.index_select(0, upload(tokens, hidden.device))
        logits = self._logits(hidden.float(), rows.float())  # in bf16, close hosts would tie
        chosen = logits[row, upload(column[edges.token], hidden.device)]
        return log_softmax_by_row(chosen, row, len(hidden))

    def _logits(self, hidden: Tensor, weight: Tensor) -> Tensor:
        logits = (weight @ hidden.T).T.float() * self.scale
        return logits if self.cap is None else torch.tanh(logits / self.cap) * self.cap


def log_softmax_by_row(logits: Tensor, row: Tensor, rows: int) -> Tensor:
    peak = logits.new_full((rows,), -torch.inf).scatter_reduce(0, row, logits.detach(), "amax")
    shifted = logits - peak[row]
    return shifted - logits.new_zeros(rows).index_add(0, row, shifted.exp()).log()[row]


def _logit_scale(config: PreTrainedConfig) -> float:
    scaling: float = declared(config, "logits_scaling", 1.0)
    if config.model_type == "hyperclovax":
        return scaling
    cohere: float = declared(config, "logit_scale", 1.0)
    return cohere / scaling  # Granite divides by the same name
