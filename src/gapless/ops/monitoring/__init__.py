"""Shows a process to an operator's tools: metrics, health, readiness and cursors as groups."""
