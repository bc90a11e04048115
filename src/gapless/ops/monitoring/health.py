"""Whether a process needs a restart, and whether it does its work."""

from collections.abc import Sequence

from gapless.core.telemetry.probes import Liveness


def faults(liveness_checks: Sequence[Liveness], stuck_after: float) -> list[str]:
    """What a restart could mend. An outage is not among them: every loop waits one out."""
    dead = [f"{each.name} has stopped" for each in liveness_checks if not each.is_alive]
    return dead + [
        f"{each.name} has been in one step for {each.busy_seconds:.0f} s"
        for each in liveness_checks
        if each.busy_seconds > stuck_after
    ]


def obstacles(liveness_checks: Sequence[Liveness], stuck_after: float) -> list[str]:
    """A hold or a pause is not among them, or one bad event would block every deployment."""
    waiting = [f"{each.name} {each.obstacle}" for each in liveness_checks if each.obstacle]
    return faults(liveness_checks, stuck_after) + waiting
