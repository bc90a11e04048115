"""Moves data in and out: file imports, database sources, ingested topics and sinks.

It may import `projector`, `client` and the packages below them.
"""
