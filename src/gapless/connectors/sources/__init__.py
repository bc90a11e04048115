"""Copies tables of other databases into logs or topics: a bulk load on Spark, then polling."""
