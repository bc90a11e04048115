"""Rules about a producer's or consumer's settings, as its own version reads them."""

import re

from gapless.ops.doctor.clients import names
from gapless.ops.doctor.clients.names import IN_FLIGHT
from gapless.ops.doctor.facts import ClientFacts, ClusterFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, rule


def _origin(client: ClientFacts, name: str) -> str:
    given = {names.ALIASES[client.library].get(spelt, spelt) for spelt in client.explicit}
    return "" if name in given else ", this client's default"


def _idempotence_fix(client: ClientFacts) -> str:
    changes = ["enable.idempotence=true"]
    changes += ["acks=all"] * (client.config["acks"] != "all")
    changes += ["retries=2147483647"] * (client.config.number("retries") == 0)
    changes += [f"{IN_FLIGHT}=5"] * (client.config.number(IN_FLIGHT) > 5)
    return f"Set {', '.join(changes)}."


def _why_not_idempotent(client: ClientFacts) -> str:
    if client.conflict:
        return f"{client.conflict} silently turns idempotence off"
    return f"enable.idempotence is false{_origin(client, 'enable.idempotence')}"


def _lacks_idempotence(client: ClientFacts) -> bool:
    return "producer" in client.roles and client.config["enable.idempotence"] == "false"


def _can_reorder(client: ClientFacts) -> bool:
    retries = client.config.number("retries") > 0 and client.config["acks"] != "0"
    return retries and client.config.number(IN_FLIGHT) > 1


@rule("acks", ClientFacts)
def acks(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if "producer" not in client.roles or (value := client.config["acks"]) == "all":
        return None
    return RuleVerdict(
        "risk",
        f"acks is {value}{_origin(client, 'acks')}.",
        "No broker confirms a record, so any that is refused or lost on its way goes unnoticed."
        if value == "0"
        else "A record is acknowledged before the followers have it, and is lost if the leader "
        "fails in that moment. min.insync.replicas has no say in that acknowledgement.",
        "Set acks=all.",
    )


@rule("retries-reorder", ClientFacts)
def retries_reorder(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not (_lacks_idempotence(client) and _can_reorder(client)):
        return None
    return RuleVerdict(
        "risk",
        f"{_why_not_idempotent(client)}, and it retries with up to "
        f"{client.config.number(IN_FLIGHT):,} requests in flight.",
        "A batch that fails once is written after the batches sent behind it, or twice. One "
        "change of leader is enough to put a key's records out of order.",
        _idempotence_fix(client),
    )


@rule("idempotence-off", ClientFacts)
def idempotence_off(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not _lacks_idempotence(client) or _can_reorder(client):
        return None
    return RuleVerdict(
        "warning",
        f"{_why_not_idempotent(client)}.",
        "A batch whose acknowledgement is lost is written twice."
        if client.config.number("retries")
        else "It never retries, so every change of leader fails some records. They are lost "
        "unless the program sends them again, behind later ones.",
        _idempotence_fix(client),
    )


@rule("client-cannot-start", ClientFacts)
def client_cannot_start(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if "producer" not in client.roles or not client.is_refused:
        return None
    return RuleVerdict(
        "risk",
        f"It must be idempotent, and {client.conflict} rules that out.",
        "The producer fails as it is made, so nothing is sent.",
        _idempotence_fix(client),
    )


@rule("client-partitioner", ClientFacts)
def client_partitioner(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if "producer" not in client.roles:
        return None
    if client.library == "java":
        round_robin = client.config["partitioner.class"].endswith("RoundRobinPartitioner")
        if not round_robin and client.config["partitioner.ignore.keys"] != "true":
            return None
        cause = "RoundRobinPartitioner" if round_robin else "partitioner.ignore.keys=true"
        fix = f"Remove {'partitioner.class' if round_robin else 'partitioner.ignore.keys'}."
    else:
        name, fix = client.config["partitioner"], "Set partitioner=murmur2_random."
        if name.startswith("murmur2"):
            return None
        if name != "random":
            return RuleVerdict(
                "warning",
                f"partitioner is {name}{_origin(client, 'partitioner')}, and not Java's murmur2.",
                "When a JVM producer writes the same key, its records are in two partitions and "
                "are read in any order.",
                f"{fix} That moves keys, so on a topic in use let consumers catch up first.",
            )
        cause = "partitioner=random"
    return RuleVerdict(
        "risk",
        f"{cause} places records without regard to their keys.",
        "One key's records are in all partitions, and are read in any order.",
        fix,
    )


@rule("offset-store", ClientFacts)
def offset_store(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if "consumer" not in client.roles or client.library != "librdkafka":
        return None
    if "false" in (client.config["enable.auto.commit"], client.config["enable.auto.offset.store"]):
        return None
    return RuleVerdict(
        "risk",
        "enable.auto.commit and enable.auto.offset.store are both true, as they are by default.",
        "A record's offset is stored as the record is handed to the program, and committed in the "
        "background. After a crash or an exception in between, that record is never handled.",
        "Set enable.auto.offset.store=false, and call store_offsets() after handling each record.",
    )


@rule("auto-commit", ClientFacts)
def auto_commit(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    is_java_consumer = "consumer" in client.roles and client.library == "java"
    if not is_java_consumer or client.config["enable.auto.commit"] == "false":
        return None
    return RuleVerdict(
        "warning",
        f"enable.auto.commit is true{_origin(client, 'enable.auto.commit')}.",
        "poll() and close() commit all that the last poll() returned. Records that were passed to "
        "another thread, or left over after an exception, are then never handled.",
        "Set enable.auto.commit=false, and call commitSync() after handling the records.",
    )


@rule("offset-reset", ClientFacts)
def offset_reset(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if "consumer" not in client.roles or (value := client.config["auto.offset.reset"]) == "none":
        return None
    problem = f"auto.offset.reset is {value}{_origin(client, 'auto.offset.reset')}."
    fail = "none" if client.library == "java" else "error"
    if value == "earliest":
        return RuleVerdict(
            "note",
            problem,
            "When its offset is lost or out of range, the consumer silently reads it all again.",
            f"Make handling idempotent, or set auto.offset.reset={fail} and handle that error.",
        )
    return RuleVerdict(
        "risk",
        problem,
        "A new group, a new partition, an expired offset or a truncated log makes the consumer "
        "jump ahead, silently, past records that it has not read.",
        f"Set auto.offset.reset=earliest, or {fail} to be told and decide yourself.",
    )


@rule("single-bootstrap", ClientFacts)
def single_bootstrap(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if len(set(re.findall(r"[^,\s]+", client.config["bootstrap.servers"]))) != 1:
        return None
    return RuleVerdict(
        "warning",
        "bootstrap.servers names one server.",
        "While that one is down the client cannot start, and a producer drops what times out.",
        "List 3 brokers in different racks, unless that name already leads to several.",
    )
