"""Which branches a search is likely to want next, going by what earlier searches wanted."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from authgr.ranker.trie import ROOT, Normaliser, TokenTrie

_REMEMBERED = 1024  # nodes; rarer ones are forgotten at each rebuild


class Guesses:
    """A guess only decides which scores are computed early. It cannot change a result."""

    def __init__(self, trie: TokenTrie, normaliser: Normaliser) -> None:
        self._trie = trie
        self._normaliser = normaliser
        self._counts: Counter[int] = Counter()
        self._below: dict[int, list[int]] = {}  # each choice's next choices, commonest first
        self._searches = 0

    def learn(self, consulted: Iterable[int]) -> None:
        self._counts.update(consulted)
        self._searches += 1
        if self._searches.bit_count() == 1 or self._searches % 1024 == 0:
            self._rebuild()

    def after(self, nodes: Iterable[int]) -> Iterator[int]:
        """Choices below these nodes, commonest first. A child is never commoner than its parent."""
        waiting: list[tuple[int, int, int]] = []  # (-count, parent, which of its next choices)

        def offer(parent: int, index: int) -> None:
            if index < len(below := self._below.get(parent, ())):
                heapq.heappush(waiting, (-self._counts[below[index]], parent, index))

        for node in nodes:
            offer(node, 0)
        while waiting:
            _, parent, index = heapq.heappop(waiting)
            yield (node := self._below[parent][index])
            offer(parent, index + 1)
            offer(node, 0)

    def _rebuild(self) -> None:
        commonest = self._counts.most_common(_REMEMBERED)
        self._counts = Counter(dict(commonest))
        below = defaultdict(list)
        for node, _ in commonest:
            if node != ROOT:
                parent, _ = self._trie.choices(node, self._normaliser)[-1]
                below[parent].append(node)
        self._below = dict(below)
