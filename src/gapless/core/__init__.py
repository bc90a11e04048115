"""What all other packages stand on: events, settings, limits, SQL databases, leases and telemetry.

It imports no other package of Gapless.
"""
