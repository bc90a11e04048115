import pytest

from tests.connectors.sinks.emulator import emulator
from tests.connectors.sinks.kit import Feed, Lake, Warehouse
from tests.projector.pipeline.rig import Rig


@pytest.fixture(scope="session")
def bigquery_endpoint(tmp_path_factory):
    with emulator(tmp_path_factory.mktemp("bigquery")) as endpoint:
        yield endpoint


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "the lake")


@pytest.fixture
def warehouse(bigquery_endpoint):
    return Warehouse(bigquery_endpoint)


@pytest.fixture(params=["lake", "warehouse"])
def place(request):
    """Each destination in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def feed(kafka):
    return Feed(kafka)


@pytest.fixture
def rig(tmp_path, kafka, spark):
    made = Rig(tmp_path / "project", kafka, partitions=2)
    yield made
    made.close()
