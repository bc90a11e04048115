"""This package describes events: their classes, column types and encodings, and schemas/.

It imports only `core`.
"""
