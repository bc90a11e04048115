"""Sorts the projections of one group by what can be done for their tables. It asks no server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gapless.errors import GaplessError
from gapless.projector.alignment import is_in_step
from gapless.projector.generation_start import Edited, check_fingerprint
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definition


@dataclass
class Membership:
    kept: list[Definition] = field(default_factory=list)
    """Those that batches update. One that was edited goes on under its old definition."""
    stale: list[Definition] = field(default_factory=list)
    """Those that must be filled anew, though their queries are as they were."""
    edited: dict[str, GaplessError] = field(default_factory=dict)


def sort(
    newest: Sequence[Definition],
    followed: Mapping[str, Definition],
    live: Mapping[str, Generation],
    fits: Callable[[Definition], bool],
) -> Membership:
    """`followed` has the definitions under which this process has kept the tables so far."""
    found = Membership()
    for new in (each for each in newest if each.name in live):
        own = live[new.name]
        definition = new if new.matches(own.fingerprint) else followed.get(new.name, new)
        if is_widened := not new.matches(own.fingerprint) and new.widens(own.basis):
            found.stale.append(new)
        try:
            check_fingerprint(definition, own)
        except Edited as error:
            found.edited |= {} if is_widened else {new.name: error}
            continue
        kept = {each.fingerprint for each in found.kept}
        below = {each.fingerprint for each in definition.parents.values()}
        if definition.is_recomputed or (
            below <= kept and is_in_step(definition, live) and fits(definition)
        ):
            found.kept.append(definition)
        elif definition is new and not any(each.name in found.edited for each in new.lineage):
            found.stale.append(definition)
    return found
