"""The method itself: hosts, prompts, the trie, search and the ensemble."""
