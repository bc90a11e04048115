"""The relay, which publishes a log from the store to Kafka and verifies that Kafka holds it."""
