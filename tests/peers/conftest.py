"""Real peers and other versions, each under one small job. docs/reference/tested.md lists them."""

from tests.projector.foreign_topics.conftest import theirs
from tests.projector.pipeline.conftest import new_rig, optimistic_batches

__all__ = ["new_rig", "optimistic_batches", "theirs"]
