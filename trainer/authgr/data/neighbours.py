"""The vote of the nearest training queries: a baseline, and a teacher for sparse logs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from authgr.ranker.loading import loading

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
NEAREST = 50
SHARPNESS = 10.0  # a neighbour's vote weighs exp(SHARPNESS × cosine)
_BATCH = 64


class Embedder:
    """A sentence-transformers model with mean pooling."""

    def __init__(self, source: str = EMBEDDER) -> None:
        with loading(source):
            self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            self._model = AutoModel.from_pretrained(
                source, use_safetensors=True, trust_remote_code=False
            )

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[texts, hidden], each of length 1."""
        vectors = torch.empty(len(texts), self._model.config.hidden_size)
        by_length = torch.tensor([len(text) for text in texts]).argsort()
        for places in by_length.split(_BATCH):
            batch = [texts[place] for place in places]
            inputs = self._tokenizer(
                batch, padding=True, truncation=True, max_length=128, return_tensors="pt"
            )
            hidden = self._model(**inputs).last_hidden_state
            vectors[places] = (hidden * inputs["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(vectors)


class Neighbours:
    def __init__(self, pairs: Mapping[str, Mapping[str, float]], embedder: Embedder) -> None:
        self._hosts = list(pairs.values())
        self._embedder = embedder
        self._vectors = embedder(list(pairs))

    def votes(self, queries: Sequence[str]) -> Iterator[Counter[str]]:
        """For each query, the weight of its neighbours that have each host."""
        for batch in self._embedder(queries).split(_BATCH):
            nearest = (batch @ self._vectors.T).topk(min(NEAREST, len(self._hosts)))
            weights = (SHARPNESS * nearest.values).softmax(-1)
            for places, shares in zip(nearest.indices.tolist(), weights.tolist(), strict=True):
                vote: Counter[str] = Counter()
                for place, share in zip(places, shares, strict=True):
                    vote.update(dict.fromkeys(self._hosts[place], share))
                yield vote
