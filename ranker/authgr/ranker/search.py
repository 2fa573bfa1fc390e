"""Search inside the trie, with no model in sight.

A search is a generator. It yields the nodes whose children it needs scored, and is sent whatever
was scored, which may be fewer nodes or more. So one engine pass can serve many searches.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from authgr.ranker.deny import DenyList
from authgr.ranker.trie import ROOT, Normaliser, TokenTrie

Scores = Mapping[int, NDArray[np.float32]]  # a node's children's log-probabilities, by node
Path = tuple[float, int]  # (-log-probability, node), so that paths sort best first

_NEAR = 0.35  # paths this close behind the leaders, in log-probability, tend to join them next


class Outcome(NamedTuple):
    leaves: list[Path]  # best first
    exhausted: bool = False  # a budget ran out, and better hosts may exist


Search = Generator[list[int], Scores, Outcome]


class Space:
    """The trie as one query sees it: the scores known so far, and the deny list."""

    def __init__(self, trie: TokenTrie, normaliser: Normaliser, denied: DenyList) -> None:
        self.trie = trie
        self.normaliser = normaliser
        self.denied = denied
        self.scores: dict[int, NDArray[np.float32]] = {}
        self.consulted: list[int] = []
        self.soon: list[int] = []

    def learn(
        self, nodes: Sequence[int], hopeful: Sequence[Path] = ()
    ) -> Generator[list[int], Scores, None]:
        """Ask until these nodes are scored. Meanwhile `soon` has what the hopeful paths need."""
        while missing := [node for node in nodes if node not in self.scores]:
            ahead = (choice for _, node in hopeful for choice in self._ahead(node))
            asked = set(missing)
            self.soon = [node for node in ahead if node not in self.scores and node not in asked]
            self.scores.update((yield missing))

    def is_choice(self, node: int) -> bool:
        return self.trie.is_choice(node, self.normaliser)

    def skip_forced(self, node: int) -> int:
        """The next choice or leaf at or below a node. The way there costs nothing."""
        while not (self.is_choice(node) or self.trie.is_leaf(node)):
            node = self.trie.first_child[node]
        return node

    def children(self, path: Path, most: int) -> list[Path]:
        """The best ways to go one token further, in no order."""
        cost, node = path
        first = self.trie.first_child[node]
        if not self.is_choice(node):
            return [(cost, first)]
        self.consulted.append(node)
        costs = -self.scores[node]
        if node in self.denied.masked:
            costs[self.denied.masked[node]] = inf
        steps: Iterable[tuple[int, float]]
        if len(costs) > most:
            best = costs.argpartition(most)[:most]
            steps = zip(best.tolist(), costs[best].tolist(), strict=True)
        else:
            steps = enumerate(costs.tolist())
        return [(cost + step, first + child) for child, step in steps if step < inf]

    def _ahead(self, node: int) -> Iterator[int]:
        """The choices from a node down to where the trie forks."""
        while not self.trie.is_leaf(node):
            if self.is_choice(node):
                yield node
            if len(children := self.trie.children(node)) > 1:
                return
            node = children[0]


def beam(space: Space, width: int) -> Search:
    """Beam search with no length penalty: the same hosts as transformers' `generate`."""
    is_leaf = space.trie.is_leaf
    live: list[Path] = [(0.0, ROOT)]
    done: list[Path] = []
    while live:
        yield from space.learn([node for _, node in live if space.is_choice(node)], live)
        # At most one child of a node is a leaf, so one more than `width` refills the beam.
        steps = sorted(step for path in live for step in space.children(path, width + 1))
        done = sorted(done + [path for path in steps[:width] if is_leaf(path[1])])[:width]
        bar = done[-1][0] if len(done) == width else inf
        live = [path for path in steps if path[0] < bar and not is_leaf(path[1])][:width]
    return Outcome(done)


def best_first(space: Space, top: int, budget: int) -> Search:
    """The true top hosts. Scores only fall along a path, so leaves that lead the frontier are best.

    Once `budget` nodes are opened, the best `top` paths are followed to their ends.
    """
    frontier: list[Path] = [(0.0, ROOT)]
    best_dropped = inf
    while opening := [path for path in frontier[:top] if not space.trie.is_leaf(path[1])]:
        near = frontier[:top][-1][0] + _NEAR
        hopeful = [path for path in frontier[: 2 * top] if path[0] < near]
        yield from space.learn([node for _, node in opening], hopeful)
        budget = max(budget - len(opening), 0)
        room = top + budget  # a path further down could not reach the lead within the budget
        frontier[:top] = [path for path in frontier[:top] if space.trie.is_leaf(path[1])]
        for path in opening:
            frontier += [(c, space.skip_forced(n)) for c, n in space.children(path, room + 1)]
        frontier.sort()
        if len(frontier) > room:
            best_dropped = min(best_dropped, frontier[room][0])
            del frontier[room:]
    leaves = frontier[:top]
    return Outcome(leaves, exhausted=bool(leaves) and best_dropped < leaves[-1][0])


def given(space: Space, leaves: Sequence[int], budget: int) -> Search:
    """Score these hosts, all asked for at once. Those past `budget` tokens are left out."""
    choices: dict[int, list[tuple[int, int]]] = {}
    tokens: set[int] = set()
    for leaf in leaves:
        steps = space.trie.choices(leaf, space.normaliser)
        tokens.update(space.trie.path(steps[-1][0]))
        if choices and len(tokens) > budget:
            break
        choices[leaf] = steps
    yield from space.learn(list({node: None for steps in choices.values() for node, _ in steps}))
    paths = [
        (-sum(float(space.scores[node][child]) for node, child in steps), leaf)
        for leaf, steps in choices.items()
    ]
    return Outcome(sorted(paths), exhausted=len(choices) < len(leaves))
