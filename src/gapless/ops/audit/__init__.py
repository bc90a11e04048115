"""Proof: the topic against the store, and each read model against a fresh computation."""
