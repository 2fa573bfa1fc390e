"""Training several stages in turn."""

import logging
from collections.abc import Iterable
from functools import partial

from authgr.ranker import manifest
from authgr.ranker.errors import InputError
from authgr.ranker.manifest import Manifest
from authgr.trainer.job import Job, difference
from authgr.trainer.train import OnStep, train
from authgr.trainer.world import join

log = logging.getLogger(__name__)


def train_all(jobs: Iterable[Job], on_step: OnStep = lambda step: None) -> None:
    """A finished stage is skipped, and an unfinished one resumed."""
    for job in jobs:
        if not join(job.settings.device).first(partial(_finished, job.checked())):
            train(job, on_step)


def _finished(job: Job) -> bool:
    """A checkpoint made some other way must not pass for this job's."""
    if not (job.out / manifest.FILE).exists():
        return False
    before = Manifest.read(job.out).settings.get("recipe")
    if change := difference(before if isinstance(before, dict) else {}, job.recipe()):
        raise InputError(
            f"{job.out} was trained with {change}; remove it and the later stages to train them "
            "again, or choose another --out"
        )
    log.info("%s is finished", job.out)
    return True
