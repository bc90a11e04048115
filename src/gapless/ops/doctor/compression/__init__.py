"""Measures on a real broker how a sample of records compresses, and recommends settings."""
