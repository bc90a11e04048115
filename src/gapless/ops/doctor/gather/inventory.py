"""Lists the Kafka clients that a project runs, with their versions and non-secret settings."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import confluent_kafka

from gapless.errors import GaplessError
from gapless.kafka import java_client, properties
from gapless.ops.doctor.clients import defaults, jvm, librdkafka
from gapless.ops.doctor.facts import ClientFacts, Installed
from gapless.ops.doctor.report import Unchecked
from gapless.ops.doctor.rules.upgrades import EXTRA, SPARK
from gapless.tables.context import ProjectContext

# A value is recorded only if it cannot be a secret, an address or a path: a number, a flag, or
# the value of one of these.
_CHOICES = re.compile(
    r"(.*\.)?(acks|partitioner|compression\.(type|codec)|auto\.offset\.reset|isolation\.level"
    r"|partition\.assignment\.strategy|group\.protocol|security\.protocol|sasl\.mechanisms?"
    r"|ssl\.endpoint\.identification\.algorithm|client\.dns\.lookup)"
)
_PLAIN = re.compile(r"-?\d+(\.\d+)?|true|false")
_PRIVATE = re.compile(
    r"sasl\.|ssl\.(key|ca|cert|engine)|test\.|plugin\.|log_|bootstrap|metadata\.broker|.*\.id$"
)
_SET_BY_SPARK = {"auto.offset.reset": "none", "enable.auto.commit": "false"}  # on its executors


def producer(project: ProjectContext) -> ClientFacts:
    """The project's producer. Consumers are not judged, as Gapless manages their offsets itself."""
    given = {key: str(value) for key, value in _producing(project.settings.kafka).items()}
    client = defaults.parse_client(f"librdkafka:{_librdkafka_version()}")
    return defaults.resolve("[kafka] in gapless.toml", *client, ["producer"], given)


def installed(
    project: ProjectContext, unchecked: list[Unchecked], *, with_jvm: bool = True
) -> dict[str, Installed]:
    kafka, pinned = project.settings.kafka, jvm.pinned()
    roles = {"producer": _producing(kafka), "consumer": properties.common(kafka)}
    clients = {"confluent-kafka": Installed(version("confluent-kafka"))}
    for role, given in roles.items():
        clients[f"librdkafka {role}"] = Installed(_librdkafka_version(), _effective(role, given))
    try:
        settings = _spark_consumer(kafka) if with_jvm else {}
        reason = "`gapless doctor` compares its settings with those recorded."
    except GaplessError as error:
        settings, reason = {}, f"Its settings are unknown. {error}"
    if not settings:
        unchecked.append(Unchecked(SPARK, reason))
    clients[SPARK] = Installed(pinned.coordinates.rpartition(":")[2], settings)
    others, unopened = jvm.others(project.settings.spark, project.root)
    for name in unopened:
        reason = "It is not a jar on this machine, so any Kafka client in it is unknown."
        unchecked.append(Unchecked(f"{name} in [spark]", reason))
    return clients | {EXTRA + name: Installed(found) for name, found in others.items()}


def _librdkafka_version() -> str:
    return str(confluent_kafka.libversion()[0]).partition("-")[0]


def _producing(kafka: Mapping[str, str]) -> dict[str, Any]:
    """The producer's settings. Unsafe ones, which other commands refuse, are kept to be judged."""
    return properties.producer({**kafka, properties.UNSAFE: ",".join(kafka)})


def _effective(role: str, given: Mapping[str, Any]) -> dict[str, str]:
    """The effective settings. The client is made with no login, since it refuses a partial one."""
    own = _recordable(given)
    login = {name: own.pop(name) for name in list(own) if name.startswith(("security.", "sasl."))}
    if "sasl.mechanism" in login:
        login["sasl.mechanisms"] = login.pop("sasl.mechanism")
    return _public(librdkafka.effective(role, own) | login)


def _public(settings: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the defaults of private settings, which may not be the values in use."""
    return {k: v for k, v in settings.items() if _CHOICES.fullmatch(k) or not _PRIVATE.match(k)}


def _spark_consumer(kafka: Mapping[str, str]) -> dict[str, str]:
    options = java_client.READING | java_client.spark_options({"bootstrap.servers": "", **kafka})
    given = {k.removeprefix("kafka."): v for k, v in options.items() if k.startswith("kafka.")}
    known = _public(jvm.defaults(jvm.fetch(jvm.pinned()), "consumer"))
    # A setting that the client does not know may be a plug-in's secret.
    return known | {k: v for k, v in _recordable(given).items() if k in known} | _SET_BY_SPARK


def _recordable(given: Mapping[str, Any]) -> dict[str, str]:
    def is_harmless(name: str, value: str) -> bool:
        is_private = _PRIVATE.match(name) or properties.is_secret(name)
        return bool(_CHOICES.fullmatch(name) or (_PLAIN.fullmatch(value) and not is_private))

    return {name: str(value) for name, value in given.items() if is_harmless(name, str(value))}
