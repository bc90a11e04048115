"""The base of all other packages: events, settings, limits, SQL databases, leases and telemetry.

It imports no other package of Gapless.
"""
