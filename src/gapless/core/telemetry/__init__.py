"""Metrics, trace context and logs that any code may give.

Prometheus's and OpenTelemetry's libraries each take about as long to import as Gapless does. So
nothing here imports one before the program has, and until then nothing is measured or traced.
"""
