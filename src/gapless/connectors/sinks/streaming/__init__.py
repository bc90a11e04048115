"""A `foreachBatch` sink for a Structured Streaming query that its user runs."""
