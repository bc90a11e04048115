"""A drop that has been planned and has changed nothing yet."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Removal:
    removes: list[str]
    """A phrase for each thing that goes."""
    affects: list[str]
    """A sentence for each thing that depends on it, or that stays."""
    carry_out: Callable[[], None]
