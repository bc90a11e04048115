"""Logs as Spark sees them: the session, and DataFrames over Kafka and the store."""
