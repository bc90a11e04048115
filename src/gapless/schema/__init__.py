"""What events look like: event classes, column types, encodings and the files under schemas/.

It imports only `core`.
"""
