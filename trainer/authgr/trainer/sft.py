"""Supervised fine-tuning: teach a model which hosts go with a query."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel

from authgr.engines.devices import pick_device, pick_dtype
from authgr.ranker.checkpoint import Checkpoint, claim
from authgr.ranker.manifest import Manifest
from authgr.trainer.base import Base
from authgr.trainer.forest import Example, Policy, plant
from authgr.trainer.loop import Step, fit
from authgr.trainer.settings import TrainSettings


def sft_loss(log_probs: Tensor, weights: Tensor) -> Tensor:
    """Equation 3: -log P(host | query), as a weighted sum over pairs."""
    return -(weights * log_probs).sum()


def train_sft(
    pairs: Mapping[str, Mapping[str, float]],
    base: Path | str,
    out: Path,
    settings: TrainSettings | None = None,
    *,
    authority: Mapping[str, float] | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
) -> Checkpoint:
    """Train on each query's folded hosts and their weights, and write a checkpoint."""
    settings = settings or TrainSettings()
    claim(out)
    device = pick_device(settings.device)
    autocast = torch.autocast(
        device.type, torch.bfloat16, enabled=pick_dtype(settings.dtype, device) == torch.bfloat16
    )
    start = Base.load(base, torch.float32)
    prompt = start.prompt(settings.prompt)
    inherited = start.checkpoint.manifest.normaliser if start.checkpoint else "trie"
    normaliser = settings.normaliser or inherited
    hosts = start.dictionary(host for weights in pairs.values() for host in weights)
    queries = [query for query, weights in pairs.items() if any(map(hosts.__contains__, weights))]

    policy = Policy(start.model, normaliser).to(device)
    policy.verify()
    if settings.top_layers:
        _train_only_the_top(start.model, settings.top_layers)

    def example(query: str) -> Example:
        weights = {hosts.leaf(host): w for host, w in pairs[query].items() if host in hosts}
        return Example(prompt.encode(query), weights)

    def objective(batch: list[str]) -> Iterator[Tensor]:
        examples = [example(query) for query in batch]
        total = sum(sum(example.weights.values()) for example in examples)
        for forest in plant(examples, hosts.trie, normaliser, settings.tree_tokens):
            with autocast:
                log_probs = policy(forest)
            yield sft_loss(log_probs, log_probs.new_tensor(forest.weights) / total)

    for step in fit(policy, queries, objective, settings):
        on_step(step)

    about = Manifest(
        prompt=prompt.template,
        query_tokens=prompt.query_tokens,
        normaliser=normaliser,
        stage="sft",
        settings=settings.model_dump(exclude={"prompt", "normaliser"}),
    )
    start.save(out, about, hosts, authority or {})
    return Checkpoint.open(out)


def _train_only_the_top(model: PreTrainedModel, layers: int) -> None:
    """The backward pass then stops below these layers, which is most of its cost."""
    model.requires_grad_(False)
    for module in (*model.get_submodule("model.layers").children(),)[-layers:]:
        module.requires_grad_(True)
    model.get_output_embeddings().requires_grad_(True)
    # The head may share its weight with the embedding, and would pull gradients all the way down.
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: output.detach())
