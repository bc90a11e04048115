"""The one place that decides what kind of input a name stands for. It imports no Spark."""

from collections.abc import Sequence

from gapless.projector.inputs.base import Input
from gapless.projector.inputs.foreign import ForeignInput
from gapless.projector.inputs.logs import LogInput, StoredLogInput
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursors
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definition


def input_named(project: ProjectContext, name: str) -> Input:
    if name in project.settings.topics:
        return ForeignInput(project, name)
    return (StoredLogInput if project.has_store else LogInput)(project, name)


def inputs_of(project: ProjectContext, definition: Definition) -> list[Input]:
    return [input_named(project, name) for name in definition.logs]


def pin(project: ProjectContext, inputs: Sequence[Input]) -> Cursors:
    """Return cursors at the current ends of all these inputs."""
    cursors: Cursors = {}
    for kind in (ForeignInput, LogInput):
        if names := [each.name for each in inputs if isinstance(each, kind)]:
            cursors |= kind.pin(project, names)
    return cursors


def unapplied_erasures(
    project: ProjectContext, definition: Definition, own: Generation
) -> dict[Input, dict[int, int]]:
    """By each input that the table reads itself, the erasures that its rows predate."""
    logs = definition.logs if definition.is_recomputed else definition.plan.logs
    inputs = (input_named(project, log) for log in logs if log in own.cursors)
    found = {each: each.unapplied_erasures(own.cursors[each.name]) for each in inputs}
    return {each: last for each, last in found.items() if last}
