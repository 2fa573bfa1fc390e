"""A checkpoint: an ordinary transformers folder, plus its hosts and a manifest."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from tokenizers import Tokenizer

from authgr.ranker.dictionary import HOST_TOKENS, HostDictionary
from authgr.ranker.errors import InputError
from authgr.ranker.manifest import Manifest
from authgr.ranker.prompt import Prompt

_DENIED = "denied.txt"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Everything but the weights, which an engine loads from `path`."""

    path: Path
    manifest: Manifest
    prompt: Prompt
    hosts: HostDictionary
    denied: frozenset[str]

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Verify every file, then map the hosts into memory."""
        path = Path(path)
        manifest = Manifest.read(path)
        manifest.verify(path)
        tokenizer = plain(Tokenizer.from_file(str(path / "tokenizer.json")))
        return cls(
            path.resolve(),
            manifest,
            Prompt(manifest.prompt, tokenizer, manifest.query_tokens),
            HostDictionary.load(path),
            frozenset((path / _DENIED).read_text(encoding="ascii").split()),
        )

    @property
    def longest(self) -> int:
        """The most tokens that a prompt and a host can have together."""
        return self.prompt.longest + HOST_TOKENS

    @cached_property
    def name(self) -> str:
        return self.manifest.name(self.path)


def plain(tokenizer: Tokenizer) -> Tokenizer:
    """Turn off the padding and truncation that a tokenizer can carry over from its last use."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def claim(out: Path) -> None:
    """Fail now, not after hours of training, if a checkpoint could not be written to `out`."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists; choose another folder, or remove it first")
    if out.resolve() == Path.cwd() or out.is_mount():
        raise InputError(f"{out} cannot be replaced in one step; name a new folder inside it")
    with _scratch(out):
        pass


@contextmanager
def writing(
    out: Path, manifest: Manifest, hosts: HostDictionary, denied: Iterable[str]
) -> Iterator[Path]:
    """Yield a folder for the model and tokenizer. It appears at `out` whole, or not at all."""
    with _scratch(out) as scratch:
        folder = Path(scratch) / "checkpoint"
        folder.mkdir()
        yield folder
        hosts.save(folder)
        listed = folder / _DENIED
        listed.write_text("".join(f"{host}\n" for host in sorted(denied)), encoding="ascii")
        manifest.seal(folder)
        for path in filter(Path.is_file, folder.rglob("*")):
            path.chmod(listed.stat().st_mode)  # safetensors ignores the umask: owner only
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        try:
            folder.replace(out.resolve())
        except OSError as error:
            kept = folder.replace(f"{scratch}.kept")
            raise InputError(f"cannot write {out} ({error.strerror}); saved as {kept}") from error


def _scratch(out: Path) -> TemporaryDirectory[str]:
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    return TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent)
