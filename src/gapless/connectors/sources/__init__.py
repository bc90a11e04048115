"""Tables of other databases become events: a bulk load on Spark, then polling."""
