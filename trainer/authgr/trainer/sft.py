"""Supervised fine-tuning: teach a model which hosts go with a query."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from numpy.random import Generator
from torch import Tensor

from authgr.ranker.trie import ROOT
from authgr.trainer.forest import Example, Forest, plant
from authgr.trainer.learner import Learner
from authgr.trainer.objective import Course, Lesson, Objective, Part
from authgr.trainer.spool import Draw


def sft_loss(log_probs: Tensor, weights: Tensor) -> Tensor:
    """Equation 3: -log P(host | query), as a weighted sum over pairs."""
    return -(weights * log_probs).sum()


def authority_weight(authority: float, alpha: float) -> float:
    """The weighted cross-entropy baseline."""
    return 1 + alpha * authority / 100


def drop_words(query: str, chance: float, random: Generator) -> str:
    """So that hosts are tied to a query's words, and not only to the whole of it."""
    return " ".join(word for word in query.split() if random.random() >= chance) or query


@dataclass(frozen=True)
class Sft(Objective):
    course: Course
    alpha: float = 0
    follow: int = 0
    word_dropout: float = 0

    def lesson(self, draws: Sequence[Draw], learner: Learner) -> Lesson:
        examples = []
        for (query, clicks), random in draws:
            example = self.example(drop_words(query, self.word_dropout, random), clicks)
            examples.append(self.thin(example, random) if self.follow else example)
        return self.pack(examples)

    def example(self, query: str, clicks: Mapping[str, float]) -> Example:
        hosts, authority = self.course.hosts, self.course.authority
        weights = {
            hosts.leaf(host): count * authority_weight(authority.get(host, 0), self.alpha)
            for host, count in clicks.items()
            if host in hosts
        }
        return Example(self.course.prompt.encode(query), weights)

    def thin(self, example: Example, random: Generator) -> Example:
        """Russian roulette, which leaves the expected loss and gradient as they were.

        A choice below the root costs tokens. It is kept with a chance of `follow` times its share
        of the query's weight, and counted that much more. One draw decides a whole branch.
        """
        trie, total = self.course.hosts.trie, sum(example.weights.values())
        chance: defaultdict[int, float] = defaultdict(float)
        branch = {}
        for leaf, weight in example.weights.items():
            (_, first), *below = trie.choices(leaf, self.course.normaliser)
            for node, _ in below:
                chance[node] += self.follow * weight / total
                branch[node] = first
        luck = {first: random.random() for first in sorted({*branch.values()})}
        kept = {node: 1 / min(p, 1) for node, p in chance.items() if luck[branch[node]] < p}
        return example._replace(thinned={ROOT: 1.0} | kept)

    def pack(self, examples: Iterable[Example]) -> Lesson:
        course = self.course
        forests = [*plant(examples, course.hosts.trie, course.normaliser, course.tree_tokens)]
        parts = [Part(forest.reading, partial(_sums, forest)) for forest in forests]
        return Lesson(parts, sum(sum(forest.weights) for forest in forests))


def _sums(forest: Forest, log_probs: Tensor) -> dict[str, Tensor]:
    return {"loss": sft_loss(forest.along_paths(log_probs), log_probs.new_tensor(forest.weights))}
