"""Metrics, tracing and logging, for use by any package.

Prometheus's and OpenTelemetry's libraries each take about as long to import as Gapless does. So
nothing here imports one before the program has, and until then nothing is measured or traced.
"""
