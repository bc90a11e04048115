"""Reads facts from servers and from the project. Nothing here writes to any of them."""
