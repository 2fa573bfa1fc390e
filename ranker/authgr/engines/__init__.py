"""Run the model: score trie nodes for many open queries at once."""
