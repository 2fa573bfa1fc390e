"""`OUT.run`, beside a checkpoint: the run's metrics and, until it ends, what it resumes from."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from authgr.ranker.checkpoint import claim
from authgr.ranker.errors import InputError
from authgr.trainer.job import Recipe, difference
from authgr.trainer.learner import Learner
from authgr.trainer.world import World

FORMAT = 1


@dataclass(frozen=True)
class Workspace:
    """Every process must see it, so across machines it is on a shared file system."""

    folder: Path
    world: World
    recipe: Recipe

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @classmethod
    @contextmanager
    def open(cls, out: Path, world: World, recipe: Recipe) -> Iterator[Self]:
        """Held against other runs. Saved states outlive an error, and go once the run ends."""
        space = cls(Path(f"{out.resolve()}.run"), world, {"format": FORMAT} | recipe)
        with ExitStack() as held:
            world.first(lambda: space._take(out, held))
            yield space
            world.first(lambda: _remove(*space._states()))

    def saved(self) -> int:
        """The steps done by the latest saved state."""
        return self.world.first(lambda: max(map(_steps, self._states()), default=0))

    def load(self, learner: Learner, done: int) -> None:
        learner.load(self.folder / f"step-{done}")

    def save(self, learner: Learner, done: int) -> None:
        """A state appears whole, and only then does the one before it go."""
        partial = self.scratch / "state"

        def publish() -> None:
            (partial / "recipe.json").write_text(json.dumps(self.recipe), encoding="utf-8")
            os.sync()
            older = self._states()
            partial.rename(self.folder / f"step-{done}")
            _remove(*older)

        self.world.first(partial.mkdir)
        learner.save(partial)
        self.world.gather(None)  # every shard is written
        self.world.first(publish)

    def _take(self, out: Path, held: ExitStack) -> None:
        claim(out)
        self.folder.mkdir(exist_ok=True)
        lock = held.enter_context((self.folder / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is training {out}; wait, or choose another") from None
        if states := self._states():
            before = json.loads((max(states, key=_steps) / "recipe.json").read_bytes())
            if change := difference(before, self.recipe):
                raise InputError(
                    f"{self.folder} holds an unfinished run with {change}; "
                    "repeat its settings to resume it, or remove that folder to start again"
                )
        _remove(self.scratch)
        self.scratch.mkdir()
        held.callback(self._tidy)

    def _tidy(self) -> None:
        _remove(self.scratch)
        if [path.name for path in self.folder.iterdir()] == ["lock"]:  # training never began
            _remove(self.folder)

    def _states(self) -> list[Path]:
        return list(self.folder.glob("step-*"))


def _steps(state: Path) -> int:
    return int(state.name.removeprefix("step-"))


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
