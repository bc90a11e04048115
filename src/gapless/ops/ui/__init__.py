"""Serves `gapless ui`, a read-only status page. It imports no Spark and starts no JVM."""
