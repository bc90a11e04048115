import itertools

import pytest

from tests.projector.foreign_topics.kit import RegistryStandIn, Theirs


@pytest.fixture
def theirs(request, tmp_path):
    """Makes a topic and a project, on the shared broker unless it is given another."""
    made, numbers = [], itertools.count()

    def make(bootstrap=None, **options):
        bootstrap = bootstrap or request.getfixturevalue("kafka")
        made.append(Theirs(tmp_path / f"project {next(numbers)}", bootstrap, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def registry():
    with RegistryStandIn() as server:
        yield server
        server.shutdown()
