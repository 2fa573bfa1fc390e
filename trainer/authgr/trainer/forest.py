"""Many (query, host) pairs packed into token trees, and the model's score for each pair."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from authgr.engines.devices import upload
from authgr.engines.head import Head
from authgr.ranker.errors import InputError
from authgr.ranker.tree import GROUND, Branches, TokenTree, visibility
from authgr.ranker.trie import Edges, Normaliser, TokenTrie


class Example(NamedTuple):
    prompt: Sequence[int]
    weights: Mapping[int, float]  # by the leaf of each host


class Forest:
    """Examples in one tree. They share the start of the prompt, and hosts share their prefixes."""

    def __init__(self, trie: TokenTrie, normaliser: Normaliser) -> None:
        self.trie = trie
        self.normaliser = normaliser
        self.tree = TokenTree()
        self.weights: list[float] = []  # [pairs]
        self.rows: dict[tuple[int, int], int] = {}  # each (place, node) that the head reads
        self.steps: list[tuple[int, int, int]] = []  # (pair, row, which child)

    def add(self, branches: Branches, leaf: int, weight: float) -> None:
        for node, child in self.trie.choices(leaf, self.normaliser):
            row = self.rows.setdefault((branches.grow(node), node), len(self.rows))
            self.steps.append((len(self.weights), row, child))
        self.weights.append(weight)


def plant(
    examples: Iterable[Example], trie: TokenTrie, normaliser: Normaliser, tokens: int
) -> Iterator[Forest]:
    """Pack examples, starting a new forest once one has `tokens` tokens, even within a query."""
    forest = Forest(trie, normaliser)
    for prompt, weights in examples:
        branches = None
        for leaf, weight in weights.items():
            if len(forest.tree) >= tokens:
                yield forest
                forest, branches = Forest(trie, normaliser), None
            branches = branches or Branches(forest.tree, trie, prompt)
            forest.add(branches, leaf, weight)
    if forest.weights:
        yield forest


class Policy(nn.Module):
    """log P(host | query) for every pair of a forest, through transformers' own modules."""

    def __init__(self, model: PreTrainedModel, normaliser: Normaliser) -> None:
        super().__init__()
        self.model = model
        self.head = Head(model.get_output_embeddings().weight, model.config, normaliser)

    def forward(self, forest: Forest) -> Tensor:
        device = self.model.device
        places, nodes = zip(*forest.rows, strict=True)
        edges = forest.trie.edges(nodes)
        log_probs = self.head(self._hidden(forest.tree)[list(places)], edges)  # [edges]

        pair, row, child = np.array(forest.steps).T.copy()
        taken: Tensor = log_probs[upload(np.searchsorted(edges.row, row) + child, device)]
        return taken.new_zeros(len(forest.weights)).index_add(0, upload(pair, device), taken)

    @torch.no_grad()
    def verify(self) -> None:
        """Refuse a model whose output on a tree is not its output on the same tokens in a line."""
        tree, line = TokenTree(), [1, 2, 5, 6]
        tree.graft(GROUND, [1, 2, 3, 4])
        end = tree.graft(GROUND, line)
        expected = self.model(torch.tensor([line], device=self.model.device)).logits[0, -1]
        everything = Edges(np.zeros(len(expected), np.int64), np.arange(len(expected)))
        refusal = InputError(f"a {self.model.config.model_type} model cannot run on token trees")
        try:
            found = self.head(self._hidden(tree)[[end]], everything)
        except (RuntimeError, TypeError, ValueError) as error:
            raise refusal from error
        if not torch.allclose(found, expected.log_softmax(-1), rtol=1e-3, atol=1e-3):
            raise refusal

    def _hidden(self, tree: TokenTree) -> Tensor:
        device, config = self.model.device, self.model.config
        positions = torch.tensor([tree.positions], device=device)
        sees = upload(visibility(tree.sees, len(tree)), device)

        # Additive, because eager attention would add a boolean mask as zeros and ones.
        def additive(mask: Tensor) -> Tensor:
            return torch.where(mask, 0.0, -torch.inf)[None, None]

        masks = {"full_attention": additive(sees)}
        if window := getattr(config, "sliding_window", None):
            masks["sliding_attention"] = additive(sees & (positions.T - positions < window))
        output = self.model.base_model(
            input_ids=torch.tensor([tree.tokens], device=device),
            position_ids=positions,
            attention_mask=masks if hasattr(config, "layer_types") else masks.popitem()[1],
            use_cache=False,
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden
