import itertools

import pytest

from gapless.projector.inputs import kafka_reader, reader, records, windows
from gapless.projector.inputs.optimistic_batch import OptimisticBatch
from tests.projector.pipeline.rig import Rig


@pytest.fixture
def new_rig(tmp_path, kafka, spark):
    rigs, numbers = [], itertools.count()

    def make(bootstrap=kafka, **options):
        rigs.append(Rig(tmp_path / f"project {next(numbers)}", bootstrap, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(new_rig):
    """On SQLite, with one partition."""
    return new_rig(partitions=1).declare()


@pytest.fixture
def each_rig(new_rig, new_database):
    """On each database in turn, with two partitions."""
    return new_rig(store=new_database(), models=new_database())


@pytest.fixture
def outsider(new_rig):
    """Another team's project on a rig's topic, without access to its store."""
    return lambda rig: new_rig(rig.bootstrap, store="none", topic=rig.topic).declare()


@pytest.fixture
def optimistic_batches(monkeypatch):
    """Makes 50 events a large batch, and lists the verdict on each optimistic one Spark reads."""
    for module in (records, reader, windows, kafka_reader):
        monkeypatch.setattr(module, "FEW", 50)
    events, verdicts = OptimisticBatch.events, []

    def watched(batch, *arguments):
        frame, is_proven = events(batch, *arguments)
        return frame, lambda: verdicts.append(is_proven()) or verdicts[-1]

    monkeypatch.setattr(OptimisticBatch, "events", watched)
    return verdicts
