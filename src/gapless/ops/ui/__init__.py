"""`gapless ui`: a read-only page on a project. It imports no Spark and starts no JVM."""
