"""A config with its checkpoints loaded and warm. A reload swaps in a whole new one."""

import hashlib
from dataclasses import dataclass
from typing import Self

from authgr.data.lists import read_deny_list
from authgr.engines.generator import HostGenerator
from authgr.ranker.deny import DenyList
from authgr.ranker.errors import InputError
from authgr.ranker.folders import make_folder
from authgr.ranker.manifest import Manifest
from authgr.ranker.request import Request, SearchSettings
from authgr.ranker.scope import Asker
from authgr.serving.config import Arm, Config, Process

WARM_UP = ("flu symptoms", "how to file a tax return", "python tutorial", "전입 신고")


@dataclass(frozen=True)
class Model(Asker):
    """An arm's view of a checkpoint. Arms with the same checkpoint share its generator."""

    generator: HostGenerator
    identity: bytes  # of the weights, the search settings and the deny list

    @property
    def name(self) -> str:
        return self.generator.checkpoint.name

    def key(self, query: str, among: tuple[str, ...] | None) -> bytes:
        """A digest, so that long queries take no more of the cache than short ones."""
        text = query if among is None else "\n".join((query, *among))
        return hashlib.blake2b(text.encode(), digest_size=16, key=self.identity).digest()


@dataclass(frozen=True)
class Deployment:
    config: Config
    models: dict[str, Model]  # by arm; a control has none
    listed: frozenset[str]  # the config's own deny list
    version: str

    @classmethod
    def load(cls, config: Config, previous: Self | None = None) -> Self:
        """Checkpoints that `previous` has loaded, and that have not changed, are kept."""
        if previous:
            _check_reloadable(previous.config, config)
        if config.exposure_dir:
            make_folder(config.exposure_dir, "exposure_dir")
        listed = read_deny_list(config.deny) if config.deny else frozenset()
        loaded = {g.checkpoint.name: g for g in (previous.generators if previous else ())}

        models = {}
        for arm in config.arms:
            if arm.checkpoint:
                name = Manifest.read(arm.checkpoint).name(arm.checkpoint)
                if name not in loaded:
                    loaded[name] = _warm(HostGenerator.load(arm.checkpoint, config))
                models[arm.name] = _model(arm, loaded[name], listed, config)

        arms = [arm.model_dump_json(exclude={"checkpoint"}) for arm in config.arms]
        identities = [f"{name} {model.identity.hex()}" for name, model in models.items()]
        version = _digest(config.salt, config.default.name, *arms, *identities)
        return cls(config, models, listed, version.hex()[:12])

    @property
    def generators(self) -> set[HostGenerator]:
        return {model.generator for model in self.models.values()}


def _model(arm: Arm, generator: HostGenerator, listed: frozenset[str], config: Config) -> Model:
    checkpoint = generator.checkpoint
    hosts = listed | checkpoint.denied if config.deny_zero_authority else listed
    denied = DenyList(hosts, checkpoint.hosts)
    settings = SearchSettings(**arm.model_dump(include=set(SearchSettings.model_fields)))
    parts = (checkpoint.manifest.digest(), settings.model_dump_json(), *sorted(denied.hosts))
    return Model(checkpoint.hosts, settings, denied, generator, _digest(*parts))


def _warm(generator: HostGenerator) -> HostGenerator:
    try:
        generator.generate(WARM_UP[0])
        list(generator.run(map(Request, WARM_UP[1:])))
    except (ArithmeticError, RuntimeError) as error:
        raise InputError(f"{generator.checkpoint.path} failed its warm-up: {error}") from error
    return generator


def _check_reloadable(old: Config, new: Config) -> None:
    if fixed := [name for name in Process.model_fields if getattr(old, name) != getattr(new, name)]:
        raise InputError(f"changing {', '.join(fixed)} takes a restart")


def _digest(*parts: str) -> bytes:
    return hashlib.sha256("\0".join(parts).encode()).digest()
