"""What `gapless status`, the metrics and the status page say of each part of a project."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from gapless.ops import checks
from gapless.ops.unknown_fields import UnknownFields
from gapless.projector.inputs.base import Lag

LogState: TypeAlias = Literal["relayed", "relaying", "no relay", "fenced", "held", "failed"]
ProjectionState: TypeAlias = Literal[
    "current", "behind", "following", "new", "paused", "held", "edited", "failed", "invalid"
]
FlowState: TypeAlias = Literal["current", "behind", "following", "new", "failed"]
_TROUBLE = ("no relay", "fenced", "held", "edited", "failed", "invalid")


class LogStatus(Struct, frozen=True):
    name: str
    state: LogState
    events: int
    lag: Lag
    advice: list[str] = []
    stray_records: int = 0
    """The number of records in its topic that are not its events."""
    is_running: bool = False
    """Whether a process holds the lease of its relay."""


class ProjectionStatus(Struct, frozen=True):
    name: str
    state: ProjectionState
    lag: Lag | None = None
    """None without access to the store."""
    applied: int = 0
    quarantined: int = 0
    discarded: int = 0
    is_rebuilding: bool = False
    advice: list[str] = []
    reads: list[str] = []
    """The logs and foreign topics that it reads itself."""
    skipped: dict[str, int] = {}
    """Records of a foreign topic that its settings leave out, by reason."""
    unknown_fields: UnknownFields = {}
    tables: list[str] = []
    """The projections that it reads."""
    state_entries: int = 0
    """The size of its saved state. PostgreSQL estimates a large one."""
    check: checks.Check | None = None
    is_running: bool = False


class FlowStatus(Struct, frozen=True):
    """The status of a source, an ingested topic or a sink after its last step."""

    name: str
    state: FlowState
    events: int = 0
    lag: int | None = None
    advice: list[str] = []
    unknown_fields: UnknownFields = {}
    is_running: bool = False


class ProjectStatus(Struct, frozen=True):
    logs: list[LogStatus]
    projections: list[ProjectionStatus]
    sources: list[FlowStatus] = []
    sinks: list[FlowStatus] = []
    orphans: list[str] = []
    """The tables whose projection is gone."""

    @property
    def is_healthy(self) -> bool:
        parts: list[Sequence[LogStatus | ProjectionStatus | FlowStatus]]
        parts = [self.logs, self.projections, self.sources, self.sinks]
        if any(each.check and each.check.rows for each in self.projections):
            return False
        return not any(each.state in _TROUBLE for part in parts for each in part)
