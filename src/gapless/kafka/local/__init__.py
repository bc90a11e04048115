"""A real Kafka cluster on this machine, for development, drills and tests."""
