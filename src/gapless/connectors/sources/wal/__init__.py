"""Captures every change of PostgreSQL's tables from its write-ahead log, by logical replication.

`stream` reads a `slot` and decodes `pgoutput`. `capture` passes each change to its table's
`follower`, which turns it into `rows` and appends them `to_log`.
"""
