"""Projections and the tables that they keep: plans, the read models' database, queries and Spark.

It may import `store` and the packages below that.
"""
