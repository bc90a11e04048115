"""A producer that keeps order, reports every failure and can spool to disk."""
