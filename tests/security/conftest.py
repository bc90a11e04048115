import pytest

from tests.projector.pipeline.rig import Rig
from tests.security.broker import SecuredBroker
from tests.security.database import SecuredDatabase
from tests.servers import Postgres


@pytest.fixture(scope="package")
def broker(jvm, tmp_path_factory):
    secured = SecuredBroker(tmp_path_factory.mktemp("secured"))
    with secured.cluster:
        yield secured
        secured.cluster.kill(1)


@pytest.fixture(scope="package")
def database():
    """A server of its own, since roles and pg_hba.conf belong to the whole server."""
    with Postgres() as server:
        yield SecuredDatabase(server)


@pytest.fixture
def rig(broker, tmp_path):
    """Until a test says otherwise it uses the plain listener, where everything is allowed."""
    made = Rig(tmp_path / "a project", broker.cluster.bootstrap, partitions=1)
    yield made
    made.close()
