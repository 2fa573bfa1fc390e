"""The trie as a vLLM logits processor. vLLM imports this in its own workers."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

from authgr.ranker.dictionary import HostDictionary
from authgr.ranker.manifest import Manifest


class TrieMask(AdapterLogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        super().__init__(vllm_config, device, is_pin_memory)
        folder = Path(vllm_config.model_config.model)
        trie = HostDictionary.load(folder).trie
        self._normaliser = Manifest.read(folder).normaliser
        self._allowed = cache(lambda node: torch.from_numpy(trie.edges([node]).token).to(device))

    def is_argmax_invariant(self) -> bool:
        return False

    def new_req_logits_processor(self, params: Any) -> Callable[[list[int], Tensor], Tensor] | None:
        if not params.extra_args:
            return None
        allowed = self._allowed(params.extra_args["node"])

        def log_probs(_: list[int], logits: Tensor) -> Tensor:
            kept = logits[allowed]
            total = (kept if self._normaliser == "trie" else logits).logsumexp(0)
            return logits.fill_(-torch.inf).index_copy_(0, allowed, kept - total)

        return log_probs
