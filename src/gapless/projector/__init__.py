"""Reads events in batches, applies a projection's plan, and commits rows and cursors together.

It may import `tables` and the packages below that, but not `client`.
"""
