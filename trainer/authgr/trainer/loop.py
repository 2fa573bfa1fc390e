"""The training loop: AdamW under a cosine schedule, with the paper's betas, decay and warm-up."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from transformers import get_cosine_schedule_with_warmup

from authgr.ranker.errors import InputError
from authgr.trainer.settings import TrainSettings

Item = TypeVar("Item")


class Step(NamedTuple):
    done: int
    total: int
    loss: float


def fit(
    model: nn.Module,
    items: Sequence[Item],
    objective: Callable[[list[Item]], Iterable[Tensor]],
    settings: TrainSettings,
) -> Iterator[Step]:
    """Train step by step. `objective` yields the parts of a batch's loss, which are summed."""
    total = settings.epochs * math.ceil(len(items) / settings.batch_queries)
    total = min(total, settings.max_steps or total)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(
        parameters, settings.learning_rate, betas=(0.9, 0.95), weight_decay=0.01, fused=True
    )
    schedule = get_cosine_schedule_with_warmup(optimiser, int(0.03 * total), total)
    torch.manual_seed(settings.seed)
    model.train()

    for done, batch in enumerate(islice(_batches(items, settings), total), start=1):
        loss = 0.0
        for part in objective(batch):
            part.backward()
            loss += part.item()
        if not nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True).isfinite():
            raise InputError(f"training diverged at step {done}; lower the learning rate")
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        yield Step(done, total, loss)


def _batches(items: Sequence[Item], settings: TrainSettings) -> Iterator[list[Item]]:
    shuffler = random.Random(settings.seed)
    for _ in count():
        order = shuffler.sample(items, len(items))
        for start in range(0, len(order), settings.batch_queries):
            yield order[start : start + settings.batch_queries]
