"""Teach a language model to name hosts."""
