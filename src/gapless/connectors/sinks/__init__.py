"""Sinks write a log to an external table, and commit their cursors there with the rows.

`destination` says how to add one.
"""
