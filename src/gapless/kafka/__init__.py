"""Kafka itself: the record format, safe clients, topics, truncation checks and the local cluster.

It imports only `core`.
"""
