"""Supervised fine-tuning: teach a model which hosts go with a query."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from authgr.engines.devices import pick_device, pick_dtype
from authgr.engines.families import check_supported
from authgr.ranker.checkpoint import Checkpoint, claim
from authgr.ranker.dictionary import HOST_TOKENS, HostDictionary
from authgr.ranker.errors import InputError
from authgr.ranker.manifest import Manifest
from authgr.ranker.prompt import Prompt
from authgr.trainer.base import Base
from authgr.trainer.forest import Example, Policy, plant
from authgr.trainer.loop import Step, fit
from authgr.trainer.settings import TrainSettings

log = logging.getLogger(__name__)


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

    _warn_early(start, hosts, prompt)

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
        settings=settings.model_dump() | {"prompt": prompt.template, "normaliser": normaliser},
    )
    start.save(out, about, hosts, authority or {})
    return Checkpoint.open(out)


def _warn_early(start: Base, hosts: HostDictionary, prompt: Prompt) -> None:
    """What a user would want to know before the training, not after it."""
    lost = (
        [host for host in start.checkpoint.hosts if host not in hosts] if start.checkpoint else []
    )
    if lost:
        log.warning(
            "dropping %d of the base's hosts, such as %s: the table lacks them", len(lost), lost[0]
        )
    try:
        check_supported(start.model.config, prompt.longest + HOST_TOKENS)
    except InputError as refusal:
        log.warning("%s", refusal)


def _train_only_the_top(model: PreTrainedModel, layers: int) -> None:
    """The backward pass then stops below these layers, which is most of its cost."""
    stacks = (module for module in model.modules() if isinstance(module, nn.ModuleList))
    model.requires_grad_(False)
    max(stacks, key=len)[-layers:].requires_grad_(True)
    model.get_output_embeddings().requires_grad_(True)
    # The head may share its weight with the embedding, and would pull gradients all the way down.
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: output.detach())
