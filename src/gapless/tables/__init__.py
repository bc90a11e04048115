"""Projections and the tables that they keep: plans, the read models' database, queries and Spark.

A new aggregate goes in `projections/sql`, and a new database in `models/dialects`.
It may import `store` and the packages below that.
"""
