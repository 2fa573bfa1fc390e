"""Which branches a search is likely to want next, going by what earlier searches wanted."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from authgr.ranker.trie import ROOT, Normaliser, TokenTrie

_REMEMBERED = 1024  # nodes; rarer ones are forgotten at each rebuild
_PERIOD = 1024  # searches between rebuilds, once there have been that many


class Guesses:
    """A guess only decides which scores are computed early. It cannot change a result."""

    def __init__(self, trie: TokenTrie, normaliser: Normaliser) -> None:
        self._trie = trie
        self._normaliser = normaliser
        self._counts: Counter[int] = Counter()
        self._below: dict[int, list[tuple[float, int]]] = {}  # (chance, next choice), best first
        self._searches = 0

    def learn(self, consulted: Iterable[int]) -> None:
        self._counts.update(consulted)
        self._searches += 1
        if self._searches.bit_count() == 1 or self._searches % _PERIOD == 0:
            self._rebuild()

    def after(self, nodes: Iterable[int], least: float = 0.0) -> Iterator[int]:
        """Choices below these nodes, likeliest first, while their chance is over `least`."""
        waiting: list[tuple[float, float, int, int]] = []

        def offer(reach: float, parent: int, index: int) -> None:
            if index < len(below := self._below.get(parent, ())):
                chance = reach * below[index][0]
                if chance > least:
                    heapq.heappush(waiting, (-chance, reach, parent, index))

        for node in nodes:
            offer(1.0, node, 0)
        while waiting:
            negated, reach, parent, index = heapq.heappop(waiting)
            yield (node := self._below[parent][index][1])
            offer(reach, parent, index + 1)
            offer(-negated, node, 0)

    def _rebuild(self) -> None:
        commonest = self._counts.most_common(_REMEMBERED)
        self._counts = Counter(dict(commonest))
        below = defaultdict(list)
        for node, count in commonest:
            if node != ROOT:
                parent, _ = self._trie.choices(node, self._normaliser)[-1]
                below[parent].append((count / (max(self._counts[parent], count) + 1), node))
        self._below = dict(below)
