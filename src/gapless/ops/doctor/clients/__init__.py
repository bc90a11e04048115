"""Reads a Kafka client's settings from its file, its version's defaults and its library."""
