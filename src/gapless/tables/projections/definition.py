"""One projection as the project's files define it now, and whether a table was built by it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gapless.core.settings import ProjectionSettings
from gapless.schema import catalog
from gapless.schema.decoding import Decoder
from gapless.schema.fingerprints import Fingerprint, digest
from gapless.schema.log_schema import parse_type
from gapless.schema.types import StructType
from gapless.schema.widening import holds
from gapless.tables.projections.plan import Plan


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    plan: Plan
    decoders: dict[str, Decoder]
    settings: ProjectionSettings
    reads: dict[str, catalog.Reads] = field(default_factory=dict)
    """The schema versions that it can read, for each log that has event classes."""
    former: frozenset[str] = frozenset()
    """The fingerprints that release 0.1 gave it."""
    parents: dict[str, Definition] = field(default_factory=dict, repr=False)
    """The projections that it reads."""
    group: list[Definition] = field(default_factory=list, repr=False)
    """The projections that commit together with it, itself too, each after those that it reads."""

    @cached_property
    def lineage(self) -> list[Definition]:
        """All projections below it, lowest first, and then itself."""
        below = (each for parent in self.parents.values() for each in parent.lineage)
        return [*dict.fromkeys(below), self]

    @property
    def logs(self) -> list[str]:
        """The logs and foreign topics that it reads, itself or through other projections."""
        return list({log: None for each in self.lineage for log in each.plan.logs})

    @property
    def is_recomputed(self) -> bool:
        return self.settings.recompute_every is not None

    @property
    def is_ordered(self) -> bool:
        is_needed = self.plan.is_ordered or any(view.is_latest for view in self.plan.views)
        return is_needed if self.settings.ordered is None else self.settings.ordered

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the definition. Rows computed under two fingerprints never share a table."""
        decoders = {log: each.fingerprint for log, each in self.decoders.items()}
        decoders |= {f"table {name}": each.fingerprint for name, each in self.parents.items()}
        return combined(self.plan.fingerprint, self.settings, decoders)

    def matches(self, saved: str) -> bool:
        """Whether this definition computed the rows that were saved under that fingerprint."""
        return Fingerprint(self.fingerprint, self.former).matches(saved)

    @cached_property
    def basis(self) -> str:
        """What a table saves of its definition, so that `widens` can compare a later one."""
        return json.dumps([self._logic, {key: str(of) for key, of in self._columns.items()}])

    def widens(self, basis: str) -> bool:
        """Whether only its logs' schemas have changed since, by wider types or added columns.

        The reverse is never so, so that processes with two schemas do not undo each other's work.
        """
        logic, saved = json.loads(basis or "[null, null]")
        if logic != self._logic:
            return False
        pairs = [
            (of, parse_type(saved[k])) for k, of in self._columns.items() if str(of) != saved[k]
        ]
        return all(holds(*each) for each in pairs) and not all(holds(b, a) for a, b in pairs)

    @cached_property
    def _logic(self) -> str:
        decoders = {log: each.fingerprint for log, each in self.decoders.items()}
        decoders |= {f"table {name}": each._logic for name, each in self.parents.items()}
        return combined(self.plan.logic, self.settings, decoders)

    @cached_property
    def _columns(self) -> dict[str, StructType]:
        reads = ((d.name, *each) for d in self.lineage for each in d.decoders.items())
        return {f"{name} {log}": StructType(decoder.columns) for name, log, decoder in reads}


def combined(plan: str, settings: ProjectionSettings, decoders: Mapping[str, str]) -> str:
    by_log = (f"{log} {fingerprint}" for log, fingerprint in sorted(decoders.items()))
    return digest(plan, settings.recompute_every is not None, *by_log)
