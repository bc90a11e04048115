"""The read models' database: rows, cursors, saved state and quarantine, which commit together."""
