"""Rules about settings that a client does not read, as they are misspelt or obsolete."""

from difflib import get_close_matches

from gapless.ops.doctor.clients import names
from gapless.ops.doctor.facts import ClientFacts, ClusterFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, rule, short_list


@rule("zookeeper-settings", ClientFacts)
def zookeeper_settings(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    old = {
        name: successor
        for name, successor in names.BEFORE_KRAFT.items()
        if name in client.explicit and name not in names.ALIASES[client.library]
    }
    fixes = [f"Replace {key} with {new}." if new else f"Remove {key}." for key, new in old.items()]
    found = list(old)
    if ":2181," in client.config.get("bootstrap.servers", "").replace(" ", "") + ",":
        found.append("ZooKeeper's port, 2181, in bootstrap.servers")
        fixes.append("Name the brokers, whose port is usually 9092.")
    if not found:
        return None
    return RuleVerdict(
        "warning",
        f"It has settings from the time of ZooKeeper: {short_list(found, 20)}.",
        "Today's clients ignore or refuse them. Where one was meant to prevent a loss, the "
        "default applies instead.",
        " ".join(fixes),
    )


@rule("unknown-setting", ClientFacts)
def unknown_setting(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    """Only names that resemble a known one are shown: any other word in a file may be a secret."""
    fixes = {}
    for name in sorted(client.explicit - names.BEFORE_KRAFT.keys()):
        if name in names.ONLY[names.OTHER[client.library]]:
            fixes[name] = f"Remove {name}, which only the other client family has."
        elif name not in names.KNOWN:
            spelt = name.lower().replace("_", ".").replace("-", ".")
            for meant in get_close_matches(spelt, names.JUDGED, n=1, cutoff=0.85):
                if abs(len(meant) - len(name)) <= 2:
                    fixes[name] = f"Write {meant} for {name}."
    if not fixes:
        return None
    return RuleVerdict(
        "warning",
        f"This client does not know {short_list(fixes, 20)}.",
        "Java's client ignores an unknown setting, so the default applies."
        if client.library == "java"
        else "librdkafka refuses to start with an unknown setting.",
        " ".join(fixes.values()),
    )
