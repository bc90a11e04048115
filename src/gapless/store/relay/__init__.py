"""From the store to Kafka, until Kafka is seen to hold every event."""
