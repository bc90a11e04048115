"""Input filters, which apply a foreign topic's `dedupe_by` and `tombstones` before a plan."""
