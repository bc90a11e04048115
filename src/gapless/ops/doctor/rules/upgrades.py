"""The Kafka clients that a project runs, against those that it recorded."""

from gapless.ops.doctor.facts import ClusterFacts, Installed, Inventory
from gapless.ops.doctor.rules.rule import RuleVerdict, rule

SPARK = "Spark's Java consumer"
EXTRA = "kafka-clients in "
_ACCEPT = "accept this with `gapless doctor --save`, and commit kafka-clients.json."


def _both(inventory: Inventory) -> dict[str, tuple[Installed, Installed]]:
    recorded = inventory.recorded or {}
    return {name: (recorded[name], now) for name, now in inventory.now.items() if name in recorded}


@rule("client-version-changed", Inventory)
def client_version_changed(inventory: Inventory, cluster: ClusterFacts) -> RuleVerdict | None:
    if inventory.recorded is None:
        return None
    before = {name: client.version for name, client in inventory.recorded.items()}
    now = {name: client.version for name, client in inventory.now.items()}
    changes = [
        f"{name}: {before.get(name, 'absent')} -> {now.get(name, 'absent')}"
        for name in sorted(before | now)
        if before.get(name) != now.get(name)
    ]
    if not changes:
        return None
    return RuleVerdict(
        "warning",
        f"Versions differ from those recorded. {'; '.join(changes)}.",
        "A client's behaviour can change with its version, though no setting of yours did.",
        f"Read the release notes, then {_ACCEPT}",
    )


@rule("client-settings-changed", Inventory)
def client_settings_changed(inventory: Inventory, cluster: ClusterFacts) -> RuleVerdict | None:
    changes = [
        f"{name}, {key}: {old.settings.get(key, 'absent')} -> {new.settings.get(key, 'absent')}"
        for name, (old, new) in _both(inventory).items()
        if old.settings and new.settings
        for key in sorted(old.settings | new.settings)
        if old.settings.get(key) != new.settings.get(key)
    ]
    changes += [
        f"{name}: none were recorded"
        for name, (old, new) in _both(inventory).items()
        if new.settings and not old.settings
    ]
    if not changes:
        return None
    return RuleVerdict(
        "warning",
        f"Effective settings differ from those recorded. {'; '.join(changes)}.",
        "A changed default takes effect at the next start, with no word in any log.",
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
