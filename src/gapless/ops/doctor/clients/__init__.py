"""A Kafka client's settings: from its file, by its version's defaults, and as installed."""
