"""Rules that compare the Kafka clients that a project runs with those that it recorded."""

from gapless.ops.doctor.facts import ClusterFacts, Inventory
from gapless.ops.doctor.rules.rule import RuleVerdict, rule

SPARK = "Spark's Java consumer"
EXTRA = "kafka-clients in "
_ACCEPT = "accept this with `gapless doctor --save`, and commit kafka-clients.json."


def _changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    changed = (key for key in sorted(old | new) if old.get(key) != new.get(key))
    return [f"{key}: {old.get(key, 'absent')} -> {new.get(key, 'absent')}" for key in changed]


@rule("client-version-changed", Inventory)
def client_version_changed(inventory: Inventory, cluster: ClusterFacts) -> RuleVerdict | None:
    if inventory.recorded is None:
        return None
    before = {name: client.version for name, client in inventory.recorded.items()}
    now = {name: client.version for name, client in inventory.now.items()}
    if not (changes := _changes(before, now)):
        return None
    return RuleVerdict(
        "warning",
        f"Versions differ from those recorded. {'; '.join(changes)}.",
        "A client's behaviour can change with its version, though no setting of yours did.",
        f"Read the release notes, then {_ACCEPT}",
    )


@rule("client-settings-changed", Inventory)
def client_settings_changed(inventory: Inventory, cluster: ClusterFacts) -> RuleVerdict | None:
    recorded, changes, unrecorded = inventory.recorded or {}, [], []
    for name, new in inventory.now.items():
        if name in recorded and new.settings:
            if old := recorded[name].settings:
                changes += [f"{name}, {change}" for change in _changes(old, new.settings)]
            else:
                unrecorded.append(f"{name}: none were recorded")
    if not (changes := changes + unrecorded):
        return None
    return RuleVerdict(
        "warning",
        f"Effective settings differ from those recorded. {'; '.join(changes)}.",
        "A changed default takes effect at the next start, and nothing logs it.",
        f"Put the old value under [kafka] in gapless.toml, or {_ACCEPT}",
    )


@rule("several-java-clients", Inventory)
def several_java_clients(inventory: Inventory, cluster: ClusterFacts) -> RuleVerdict | None:
    pinned = inventory.now.get(SPARK)
    others = [
        f"{name.removeprefix(EXTRA)} has {client.version}"
        for name, client in inventory.now.items()
        if pinned and name.startswith(EXTRA) and client.version != pinned.version
    ]
    if not pinned or not others:
        return None
    return RuleVerdict(
        "warning",
        f"Spark's connector needs kafka-clients {pinned.version}, and {', '.join(others)}.",
        "The order of the class path decides which one runs, and so which defaults apply. It can "
        "differ between the driver and the executors.",
        "Remove the other jar from [spark] or from Spark's jars folder, or shade it.",
    )
