"""Creates a generation, and checks that it still matches its definition."""

from collections.abc import Iterator

from msgspec.structs import replace

from gapless.core.database import connect
from gapless.errors import GaplessError, InvalidInput, Rejected, Superseded
from gapless.projector import alignment
from gapless.projector.answers import answer_without_events
from gapless.projector.group import Generations, Graphs, table_change
from gapless.tables.changes import NO_STATE, Changes, storable
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.models import Generation, Models, Role
from gapless.tables.models.shape import Column, Shape, shape_of
from gapless.tables.operators import upgrade
from gapless.tables.operators.graph import Graph
from gapless.tables.projections.definitions import Definition
from gapless.tables.spark import session
from gapless.tables.spark.catalyst.prepared import arrow_schema

_ENTRIES_PER_UPGRADE = 100_000
_GUARD = "A query must also have an answer while any of its inputs is empty."


def begin(
    project: ProjectContext, graphs: Graphs, definition: Definition, role: Role
) -> Generation:
    """Create a generation that has applied no event, once Spark has accepted the query."""
    shape, first = outline(project, graphs, definition)
    layout = "" if definition.is_recomputed else graphs.of(definition).layout
    name, fingerprint = definition.name, definition.fingerprint
    made = generations.begin(
        project.models, name, role, fingerprint, shape, first, layout, definition.logs
    )
    return adopt(project.models, definition, made)


def outline(
    project: ProjectContext, graphs: Graphs, definition: Definition
) -> tuple[Shape, Changes]:
    with session.translating():
        if definition.is_recomputed:
            answer = answer_without_events(graphs.spark, definition)
            shape = Shape(tuple(Column(*column) for column in answer.dtypes), None)
            first = Changes(arrow_schema(storable(answer).schema).empty_table())
        else:
            shape = shape_of((graph := graphs.of(definition)).relation)
        shape.check(connect(project.models_url).dialect, definition.settings.indexes)
        return shape, first if definition.is_recomputed else _first_rows(graph)


def _first_rows(graph: Graph) -> Changes:
    try:
        return graph.step({}, NO_STATE, is_first=True)
    except Rejected as error:
        raise InvalidInput(f"The query fails before the first event. {error} {_GUARD}") from error


def fill(
    models: Models, graphs: Graphs, definition: Definition, own: Generation, below: Generations
) -> Iterator[Generation]:
    """Give a new generation the rows of the tables that it reads, and yield it after each page.

    It follows them from the stamps that they had before. If one has changed meanwhile, the
    generation is out of step, and will be filled again.
    """
    graph = graphs.of(definition)
    for name, parent in definition.parents.items():
        for rows in models.table(below[name]).pages(graphs.of(parent).no_rows.schema):
            try:
                changes = graph.step({name: table_change(rows)}, models.saved(own))
                with models.committing(own):
                    generations.apply(models, own, changes)
            except Rejected as error:
                cause = f"{own.name} cannot be filled from {name}. {error}"
                raise GaplessError(f"{cause} {_GUARD}") from error
            yield (own := _same(models, own))
    tables = [below[name].cursors for name in definition.parents]
    logs = {log for each in tables for log in each} - {*definition.plan.logs}
    with models.committing(own):
        models.mark(own, own.stamp, {name: below[name].stamp for name in definition.parents})
        models.save_cursors(
            own, {log: alignment.common([t[log] for t in tables if log in t]) for log in logs}
        )
    yield _same(models, own)


def fits(graph: Graph, generation: Generation) -> bool:
    """Whether the graph can use the saved state. Another Spark may plan the query otherwise."""
    return generation.layout == graph.layout if generation.layout else upgrade.is_possible(graph)


def upgrade_state(models: Models, graph: Graph, generation: Generation) -> Generation:
    """Return the generation, after upgrading release 0.1's state in one transaction."""
    if not fits(graph, generation):
        raise GaplessError(
            f"Spark plans it otherwise now. Run `gapless rebuild {generation.name}`."
        )
    if generation.layout:
        return generation
    with models.committing(generation), session.translating():
        models.database.allow_pause(600)
        models.hold_definition(generation)
        if upgrade.aggregation_of(graph):
            upgrade.rewrite(graph, models.saved(generation), _ENTRIES_PER_UPGRADE)
        models.save_layout(generation, graph.layout)
    return _same(models, generation)


def adopt(models: Models, definition: Definition, own: Generation) -> Generation:
    """Return the generation, after saving the basis and fingerprint of a matching definition."""
    now = definition.fingerprint, definition.basis
    if (own.fingerprint, own.basis) == now or not definition.matches(own.fingerprint):
        return own
    generations.replace_fingerprint(models, own.name, definition.former, definition.fingerprint)
    models.save_basis(own, definition.basis)
    return replace(own, fingerprint=definition.fingerprint, basis=definition.basis)


class Edited(GaplessError):
    pass


def check_fingerprint(definition: Definition, generation: Generation) -> None:
    if generation.detachment:
        raise Edited(generation.detachment)
    if not definition.matches(generation.fingerprint):
        below = ", or a table that it reads," * bool(definition.parents)
        raise Edited(
            f"Its definition or its log's schema{below} has changed since its table was filled. "
            f"Run `gapless rebuild {definition.name}`."
        )


def _same(models: Models, generation: Generation) -> Generation:
    now = models.find(generation.name, generation.role)
    if now is None or now.id != generation.id:
        raise Superseded(f"Another rebuild of {generation.name} has replaced this one.")
    return now
