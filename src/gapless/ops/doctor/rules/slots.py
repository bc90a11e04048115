"""Rules about the WAL that a source's database keeps for a replication slot."""

from gapless.ops.doctor.facts import ClusterFacts, SlotFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, rule

RETAINED_BYTES = 1_000_000_000
_DISK = "The server keeps all WAL from the slot's position on. If its disk fills, it stops."


@rule("wal-retained", SlotFacts)
def retained(slot: SlotFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if slot.retained_bytes <= RETAINED_BYTES:
        return None
    problem = f"It retains {slot.retained_bytes / 1e9:,.1f} GB of WAL"
    if slot.is_active:
        fix = "Fix the source that `gapless status` shows as failed, or end the long transaction."
        return RuleVerdict("risk", f"{problem}.", _DISK, fix)
    fix = (
        "Start `gapless run`. If no project needs it any more, run `SELECT "
        f"pg_drop_replication_slot('{slot.name}'); DROP PUBLICATION {slot.name};`."
    )
    return RuleVerdict("risk", f"{problem}, and nothing is reading it.", _DISK, fix)


@rule("wal-unbounded", SlotFacts)
def unbounded(slot: SlotFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if slot.is_bounded:
        return None
    return RuleVerdict(
        "warning",
        "max_slot_wal_keep_size is unset, so the WAL that it retains has no limit.",
        _DISK,
        "Run `ALTER SYSTEM SET max_slot_wal_keep_size = '20GB'; SELECT pg_reload_conf();` with a "
        "size that the disk can spare. Past it, the slot is lost, and Gapless reconciles.",
    )


@rule("wal-slot-lost", SlotFacts)
def lost(slot: SlotFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not slot.is_lost:
        return None
    return RuleVerdict(
        "warning",
        "The server has removed WAL that it needs.",
        "The changes in that WAL cannot be captured. A reconcile finds each row's present state.",
        "Start `gapless run`, which makes the slot again and reconciles.",
    )
