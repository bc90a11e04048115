"""A table of release 0.1 counts as current, and gets the fingerprint that notices every edit."""

from contextlib import closing

import pyarrow as pa

import gapless
from gapless.ops.runner.projecting import Projecting
from gapless.ops.runner.rest import Watch
from gapless.ops.status import status
from gapless.tables.changes import Changes
from gapless.tables.models import generations
from gapless.tables.models.models import Role
from gapless.tables.models.shape import Column, Shape
from tests.schema import reaching
from tests.schema.test_fingerprints import RELEASED

NAME, CASE = "fold_by_dict", {"dict": reaching.CASES["dict"]}


def test_its_fingerprint_is_replaced_once_and_only_by_a_projector(tmp_path):
    def state():
        return next(each.state for each in status(project).projections if each.name == NAME)

    def saved():
        return {models.get(NAME, role).fingerprint for role in (Role.LIVE, Role.SNAPSHOT)}

    (reaching.write(tmp_path, CASE) / "gapless.toml").write_text("")
    with closing(gapless.open(tmp_path)) as project:
        models, released = project.models, RELEASED[NAME]["3.14.8"]
        shape, rows = Shape((Column("n", "bigint"),), None), pa.table({"n": [1]})
        live = generations.begin(models, NAME, Role.LIVE, released, shape, Changes(rows))
        generations.snapshot(models, NAME)
        assert (state(), saved()) == ("current", {released})

        definition = reaching.definitions_in(tmp_path).get(NAME)
        shared = lambda _: False, lambda _: None, Watch(project)
        worker = Projecting(project, [definition], {}, True, *shared)
        with closing(worker):
            worker.step()  # its log has no events, so that it needs no Spark
        assert (state(), saved()) == ("current", {definition.fingerprint})
        assert models.get(NAME).id == live.id

        reaching.write(tmp_path, CASE, edited=True)
        assert released in reaching.definitions_in(tmp_path).get(NAME).former
        assert state() == "edited"
