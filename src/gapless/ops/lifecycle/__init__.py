"""Drops logs, sources and tables, and renames tables. Running any of it again finishes it."""
