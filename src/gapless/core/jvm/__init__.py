"""Finds Java, and fetches the pinned JVM libraries that Kafka and Spark run with."""
