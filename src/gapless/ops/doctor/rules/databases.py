"""Rules about whether the databases have a commit on disk when they acknowledge it."""

from gapless.ops.doctor.facts import ClusterFacts, DatabaseFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, rule

_RELOAD = "SELECT pg_reload_conf();"


@rule("postgres-synchronous-commit", DatabaseFacts)
def synchronous_commit(database: DatabaseFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if database.kind != "postgres" or database.config["synchronous_commit"] != "off":
        return None
    where = {
        "database": "`ALTER DATABASE name RESET synchronous_commit;`",
        "user": "`ALTER ROLE name RESET synchronous_commit;`",
        "database user": "`ALTER ROLE name IN DATABASE name RESET synchronous_commit;`",
    }.get(database.config["source"], f"`ALTER SYSTEM SET synchronous_commit = on; {_RELOAD}`")
    fix = f"Run {where}, and remove it from any connection options."
    problem = "synchronous_commit is off for new sessions. Gapless turns it on for its own."
    if database.is_store:
        danger = (
            "An append that joins your own transaction commits under your session's setting. A "
            "crash of the server loses the last moments of those, though Kafka may have them."
        )
        return RuleVerdict("risk", problem, danger, fix)
    danger = "The read models are safe. A crash of the server loses other programs' last commits."
    return RuleVerdict("note", problem, danger, fix)


@rule("postgres-fsync", DatabaseFacts)
def fsync(database: DatabaseFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    settings = ("fsync", "full_page_writes") if database.kind == "postgres" else ()
    if not (off := [name for name in settings if database.config[name] == "off"]):
        return None
    return RuleVerdict(
        "risk",
        f"{' and '.join(off)} {'is' if len(off) == 1 else 'are'} off.",
        "A power cut or a crash of the machine can corrupt the whole database.",
        f"Run `{''.join(f'ALTER SYSTEM SET {name} = on; ' for name in off)}{_RELOAD}`, and remove "
        "it from the server's command line if it is there.",
    )


@rule("cassandra-commitlog-sync", DatabaseFacts)
def commitlog_sync(database: DatabaseFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if database.kind != "cassandra" or database.config["commitlog_sync"] != "periodic":
        return None
    return RuleVerdict(
        "risk",
        "commitlog_sync is periodic, so it acknowledges a write before that is on disk.",
        "A power cut that reaches the replicas together loses the appends of the last "
        "commitlog_sync_period, by default 10 seconds.",
        "In its cassandra.yaml, set `commitlog_sync: batch` and remove commitlog_sync_period. Then "
        "restart it.",
    )
