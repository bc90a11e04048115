"""Helps to test an application, with `given` and with the pytest fixtures in `plugin`."""

from gapless.testing.scenario import given

__all__ = ["given"]
