import pytest

from tests.projector.graphs.shop import Shop
from tests.projector.pipeline.conftest import each_rig, new_rig

__all__ = ["each_rig", "new_rig"]


@pytest.fixture
def shop(new_rig):
    """On SQLite, with one partition in each log."""
    return Shop(new_rig(partitions=1))
