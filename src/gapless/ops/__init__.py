"""Runs and watches a project: the runner, status, audit, doctor, metrics, status page and drills.

It may import every package but `cli` and `testing`.
"""
