"""The deny list: hosts that are never named, whose probability passes to nobody."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from authgr.ranker.dictionary import HostDictionary
from authgr.ranker.trie import ROOT, Ints


class DenyList:
    """Masks each branch that holds only denied hosts, so that none takes a place in the beam."""

    def __init__(self, hosts: Iterable[str], dictionary: HostDictionary) -> None:
        self.hosts = frozenset(host for host in hosts if host in dictionary)
        trie = dictionary.trie
        closed: defaultdict[int, list[int]] = defaultdict(list)
        for node in map(dictionary.leaf, self.hosts):
            while node != ROOT:
                parent = trie.parent[node]
                closed[parent].append(node - trie.first_child[parent])
                if len(closed[parent]) < len(trie.children(parent)):
                    break
                node = parent
        # Which of a node's children are masked, counted from its first.
        self.masked: dict[int, Ints] = {node: np.array(places) for node, places in closed.items()}
