"""What an operator's tools see: metrics, health and readiness, and cursors as Kafka groups."""
