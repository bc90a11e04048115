"""Creates, copies, swaps and drops generations. Most functions are one transaction each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from gapless.errors import GaplessError, InvalidInput, Rejected, Superseded
from gapless.tables.changes import Changes
from gapless.tables.models import decisions, erasing
from gapless.tables.models.cursor import Cursors
from gapless.tables.models.models import Generation, Models, Role
from gapless.tables.models.quarantine import State
from gapless.tables.models.shape import Column, Shape
from gapless.tables.models.table import ModelTable


def begin(
    models: Models,
    name: str,
    role: Role,
    fingerprint: str,
    shape: Shape,
    first: Changes,
    layout: str = "",
    logs: Sequence[str] = (),
) -> Generation:
    """Create an empty generation. A shadow replaces any other, and inherits the discards."""
    database = models.database
    with database.transaction():
        database.lock_schema()
        live = models.find(name)
        if role is Role.LIVE and live:
            return live
        if role is Role.LIVE and database.columns(name):
            raise InvalidInput(
                f"{database} has a table {name} that Gapless did not make. Rename the projection, "
                "or rename or drop that table."
            )
        generation = _create(models, name, role, fingerprint, shape, logs, like=live)
        apply(models, generation, first)
        models.save_layout(generation, layout)
        if live:
            decisions.carry_discards(models, generation, live)
    return replace(generation, layout=layout)


def replace_fingerprint(models: Models, name: str, former: Iterable[str], current: str) -> None:
    """Replace it in all of a read model's generations. No revision changes, as no row does."""
    with models.database.transaction():
        for fingerprint in sorted(former):
            models.database.execute(
                "UPDATE _gapless_generations SET fingerprint = $3 "
                "WHERE name = $1 AND fingerprint = $2",
                *(name, fingerprint, current),
            )


def apply(models: Models, generation: Generation, changes: Changes) -> None:
    """Write a step's changes, inside the caller's transaction."""
    with writing(models, generation) as table:
        if changes.replaced is not None:
            table.delete(changes.replaced)
        table.insert(changes.rows)
    models.saved(generation).save(changes.state)


@contextmanager
def writing(models: Models, generation: Generation) -> Iterator[ModelTable]:
    """Yield its table, inside the caller's transaction. Damage is never blamed on an event."""
    models.hold_definition(generation)
    table = models.table(generation)
    try:
        yield table
    except Rejected as error:
        if not table.dialect.is_duplicate_key(error):
            raise
        raise GaplessError(
            "Its table has a row for a key that its saved state lacks, so one of them was changed "
            f"by hand. Run `gapless audit {generation.name} --repair`."
        ) from error


def snapshot(models: Models, name: str) -> Generation:
    """Keep the live generation and those that commit with it, in place of their last snapshots."""
    names = models.group(name)
    with models.changing(name, *names):
        for live in models.find_all(names).values():
            models.require_undamaged(live)
            _copy(models, live, Role.SNAPSHOT, live)
        return models.get(name, Role.SNAPSHOT)


def shadows_of(models: Models, names: Sequence[str], role: Role) -> dict[str, Generation]:
    """Create shadows as copies of the live generations, or of their snapshots."""
    with models.changing(*names) if names else nullcontext():
        return {name: _shadow_of(models, models.get(name, role)) for name in names}


def _shadow_of(models: Models, source: Generation) -> Generation:
    live, fix = models.get(source.name), "Rebuild it without --from-snapshot."
    if source.role is Role.LIVE:
        models.require_undamaged(live)
    elif damage := models.damage(source):
        raise InvalidInput(f"The snapshot of {live.name} cannot be used. {damage} {fix}")
    for entry in decisions.applied_discards(models, source, live):
        raise InvalidInput(
            f"The snapshot of {live.name} has applied event {entry.place}, which was discarded "
            f"since. {fix}"
        )
    shadow = _copy(models, source, Role.SHADOW, live)
    decisions.carry_discards(models, shadow, live)
    decisions.carry_releases(models, shadow, live)
    return shadow


def follow_discards(models: Models, shadow: Generation, live: Generation) -> Generation | None:
    """Copy new discards to the shadow. Return None if it has already applied such an event."""
    with models.database.transaction():
        if decisions.applied_discards(models, shadow, live):
            return None
        if not decisions.carry_discards(models, shadow, live):
            return shadow
        revision = uuid4().hex  # which wakes a partition that was held at one of them
        update = "UPDATE _gapless_generations SET revision = $2 WHERE id = $1"
        if not models.database.execute(update, shadow.id, revision):
            raise Superseded(f"Another rebuild of {shadow.name} has replaced this one.")
        return replace(shadow, revision=revision)


def suspend(models: Models, names: Sequence[str], seconds: float) -> dict[str, Generation]:
    """Stop updates to the live generations for so many seconds. Queries go on."""
    with models.changing(*names):
        for live in (lives := models.find_all(names)).values():
            models.database.execute(
                f"UPDATE _gapless_generations SET yields_until = {models.database.now} + $2 "
                "WHERE id = $1",
                *(live.id, float(seconds)),
            )
        return lives


def accept_losses(models: Models, name: str) -> int:
    """Let a table's group skip what a foreign topic has lost. Return the number of partitions."""
    names, lost = models.group(name), set[tuple[str, int]]()
    with models.changing(name, *names):
        for live in models.find_all(names).values():
            cursors = {
                log: {partition: cursor.accepting_loss() for partition, cursor in each.items()}
                for log, each in live.cursors.items()
            }
            models.save_cursors(live, cursors)
            lost |= {(log, p) for log in cursors for p, c in cursors[log].items() if c.loss}
            quarantine = models.quarantine(live)
            for held in quarantine.entries([State.HELD]):  # that record may be gone too
                if (held.log, held.event.partition) in lost:
                    quarantine.remove(held.log, [held.event.id])
        return len(lost)


def take_over(
    models: Models,
    shadow: Generation,
    live: Generation,
    cursors: Cursors,
    indexes: Sequence[Sequence[str]],
) -> None:
    """Make the shadow live, while `committing` the live one. Readers see the old rows till then."""
    current = models.find(shadow.name, Role.SHADOW)
    if current is None or current.revision != shadow.revision:
        raise Superseded(f"Another rebuild of {shadow.name} has replaced this one.")
    decisions.carry_releases(models, shadow, live)
    erasing.blank_discards(models, shadow, erasing.predates(live, cursors))
    if (kept := models.find(live.name, Role.SNAPSHOT)) and erasing.predates(kept, cursors):
        _drop(models, kept)
    models.table(live).become(models.table(shadow))
    models.table(shadow).drop()
    _forget(models, live)
    models.database.execute(
        "UPDATE _gapless_generations SET role = 'live', revision = $2 WHERE id = $1",
        *(shadow.id, uuid4().hex),
    )
    models.save_cursors(shadow, cursors)
    models.table(replace(shadow, role=Role.LIVE)).index(indexes)


def end(models: Models, generation: Generation) -> None:
    """Drop a generation, inside the caller's transaction if there is one."""
    with nullcontext() if models.database.in_transaction else models.database.transaction():
        current = models.find(generation.name, generation.role)
        if current and current.id == generation.id:
            _drop(models, current)


def _create(
    models: Models,
    name: str,
    role: Role,
    fingerprint: str,
    shape: Shape,
    logs: Sequence[str],
    like: Generation | None,
) -> Generation:
    database = models.database
    if earlier := models.find(name, role):
        _drop(models, earlier)
    database.execute(
        "INSERT INTO _gapless_generations "
        f"VALUES ($1, $2, $3, $4, $5, '', {database.now}, 0, NULL, '', $1, '{{}}', $6, '')",
        *(uuid4().hex[:16], name, role.value, fingerprint, msgspec.json.encode(shape).decode()),
        msgspec.json.encode(logs).decode(),
    )
    generation = models.get(name, role)
    text = Column("key", "string").declared(database.dialect)
    database.execute(
        f"CREATE TABLE {generation.state_table} (key {text} PRIMARY KEY, state TEXT NOT NULL)"
    )
    models.table(generation).create(models.table(like) if like else None)
    models.table(generation).index(primary=role is Role.LIVE)
    return generation


def _copy(models: Models, source: Generation, role: Role, live: Generation) -> Generation:
    like = live if role is Role.SHADOW else None
    copy = _create(models, source.name, role, source.fingerprint, source.shape, source.logs, like)
    models.table(copy).copy_from(models.table(source))
    models.database.execute(f"INSERT INTO {copy.state_table} SELECT * FROM {source.state_table}")
    models.quarantine(copy).put(models.quarantine(source).entries())
    models.save_cursors(copy, source.cursors)
    models.mark(copy, source.stamp, source.follows)
    models.save_layout(copy, source.layout)
    models.save_basis(copy, source.basis)
    return models.get(source.name, role)


def _drop(models: Models, generation: Generation) -> None:
    models.table(generation).drop()
    _forget(models, generation)


def _forget(models: Models, generation: Generation) -> None:
    execute = models.database.execute
    execute("DELETE FROM _gapless_generations WHERE id = $1", generation.id)
    execute("DELETE FROM _gapless_cursors WHERE generation = $1", generation.id)
    execute("DELETE FROM _gapless_quarantine WHERE generation = $1", generation.id)
    models.state(generation).drop()
