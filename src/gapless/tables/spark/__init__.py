"""The Spark session, and DataFrames over Kafka and the store."""
