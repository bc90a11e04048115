"""Decodes batches of payloads with Arrow, alike in Spark's Python workers and on the driver."""
