"""What projections and sinks read: `Input` is the interface, and `kinds` picks its implementation.

An input's reader fetches each batch, and proves that its events are the next ones.
"""
