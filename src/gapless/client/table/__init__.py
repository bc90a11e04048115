"""A compacted topic as a local key-value view."""
