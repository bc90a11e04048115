"""Inspects a foreign topic, declares it in a project, and ingests it into a log."""
