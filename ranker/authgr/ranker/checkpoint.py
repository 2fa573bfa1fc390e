"""A checkpoint: an ordinary transformers folder, plus its hosts and a manifest."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from authgr.ranker.dictionary import HOST_TOKENS, HostDictionary
from authgr.ranker.folders import new_folder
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
    def open(cls, path: Path | str, *, verify: bool = True) -> Self:
        """Verify every file, unless it was only just hashed, then map the hosts into memory."""
        path = Path(path)
        manifest = Manifest.read(path)
        if verify:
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


@contextmanager
def writing(
    out: Path, manifest: Manifest, hosts: HostDictionary, denied: Iterable[str]
) -> Iterator[Path]:
    """Yield a folder for the model and tokenizer. It appears at `out` whole, or not at all."""
    with new_folder(out) as folder:
        yield folder
        hosts.save(folder)
        lines = "".join(f"{host}\n" for host in sorted(denied))
        (folder / _DENIED).write_text(lines, encoding="ascii")
        manifest.seal(folder)
