"""Computes a client's effective settings from its version's defaults and the given ones."""

import re
from collections.abc import Iterable, Mapping

from gapless.errors import InvalidInput
from gapless.ops.doctor.clients import names
from gapless.ops.doctor.clients.names import IN_FLIGHT
from gapless.ops.doctor.facts import ClientFacts, Config, Library, Version

OLDEST: Version = (1, 0, 0)
NEWEST: dict[Library, Version] = {"java": (4, 4, 0), "librdkafka": (2, 16, 0)}
"""These are the newest releases whose real defaults the tests compare with ours."""

_UNLIMITED = "2147483647"
_PLACEHOLDER = re.compile(r"\$\{|\{\{|^\$\w+$|^<.*>$")
_LIBRDKAFKA_FLAGS = {"t": "true", "1": "true", "f": "false", "0": "false"}
_LIBRDKAFKA_RESETS = {
    **dict.fromkeys(("smallest", "beginning"), "earliest"),
    **dict.fromkeys(("largest", "end"), "latest"),
    "error": "none",
    "none": "",  # Java's word, which librdkafka refuses
}


def parse_client(text: str) -> tuple[Library, Version]:
    match = re.fullmatch(
        r"(java|librdkafka)(?:[:= -]v?(\d{1,3})(?:\.(\d{1,3}))?(?:\.(\d{1,3}))?)?", text.lower()
    )
    if not match:
        raise InvalidInput(
            f"{text!r} names no client. Write java or librdkafka, with its version if you know "
            "it, as in java:3.9.2. The Python, Go and .NET clients of Confluent are librdkafka."
        )
    library: Library = "java" if match[1] == "java" else "librdkafka"
    major, minor, patch = (int(number or 0) for number in match.groups()[1:])
    version = (major, minor, patch) if match[2] else NEWEST[library]
    if version < OLDEST:
        raise InvalidInput("The defaults of clients before 1.0 are not known. Upgrade the client.")
    return library, version


def describe(library: Library, version: Version) -> str:
    return f"{'Java' if library == 'java' else library} {'.'.join(map(str, version))}"


def defaults(library: Library, version: Version) -> dict[str, str]:
    shared = {"bootstrap.servers": "", "enable.auto.commit": "true", "auto.offset.reset": "latest"}
    if library == "librdkafka":
        return shared | {
            "acks": "all",
            "enable.auto.offset.store": "true",
            "enable.idempotence": "false",
            IN_FLIGHT: "1000000",
            "message.max.bytes": "1000000",
            "partitioner": "consistent_random",
            "receive.message.max.bytes": "100000000",
            "retries": _UNLIMITED if version >= (1, 5, 2) else "2",
        }
    # 3.0.0 and 3.1.0 announce idempotence as their default, and do not apply it (KAFKA-13598).
    is_idempotent = version > (3, 0, 0) and version != (3, 1, 0)
    return shared | {
        "acks": "all" if version >= (3, 0, 0) else "1",
        "buffer.memory": "33554432",
        "enable.idempotence": str(is_idempotent).lower(),
        IN_FLIGHT: "5",
        "max.request.size": "1048576",
        "partitioner.class": "",
        "partitioner.ignore.keys": "false",
        "retries": _UNLIMITED if version >= (2, 1, 0) else "0",
    }


def resolve(
    subject: str, library: Library, version: Version, roles: Iterable[str], given: Mapping[str, str]
) -> ClientFacts:
    """A client's facts. A placeholder value is left out, so rules that need it are unchecked."""
    config, own = Config(defaults(library, version)), set()
    for spelt, text in given.items():
        name = names.ALIASES[library].get(spelt, spelt)
        if name in defaults(library, version):
            own.add(name)
            config.pop(name, None)
            if not _PLACEHOLDER.search(text.strip()):
                config[name] = _value(subject, library, name, text)
    conflict, is_refused = None, False
    if config.keys() >= {"enable.idempotence", "acks", "retries", IN_FLIGHT}:
        is_transactional = bool(given.get("transactional.id"))
        conflict, is_refused = _apply_idempotence(config, own, library, version, is_transactional)
    else:
        config.pop("enable.idempotence", None)
    explicit = frozenset(given)
    return ClientFacts(
        subject, library, version, frozenset(roles), config, explicit, conflict, is_refused
    )


def _value(subject: str, library: Library, name: str, text: str) -> str:
    pattern, words = names.JUDGED[name]
    value = text.strip() if name == "partitioner.class" else text.strip().lower()
    if library == "librdkafka" and name == "auto.offset.reset":
        value = _LIBRDKAFKA_RESETS.get(value, value)
    elif library == "librdkafka" and name.startswith("enable."):
        value = _LIBRDKAFKA_FLAGS.get(value, value)
    if not re.fullmatch(pattern, value, re.ASCII):
        # The value is not shown: a stray backslash can join a password's line to it.
        hint = " smallest and largest date from ZooKeeper." * (value in ("smallest", "largest"))
        raise InvalidInput(
            f"{subject}: the client would refuse the value of {name}.{hint} Write {words}, with no "
            "quotes and no comment on its line."
        )
    return "all" if name == "acks" and value == "-1" else value


def _apply_idempotence(
    config: Config, own: set[str], library: Library, version: Version, is_transactional: bool
) -> tuple[str | None, bool]:
    """Applies idempotence to `config`. Returns what conflicts with it, and whether fatally."""
    is_chosen = "enable.idempotence" in own
    if is_transactional and is_chosen and config["enable.idempotence"] == "false":
        return "enable.idempotence=false beside transactional.id", True
    if not is_transactional and config["enable.idempotence"] == "false":
        return None, False
    implied = {"enable.idempotence": "true", "acks": "all", "retries": _UNLIMITED, IN_FLIGHT: "5"}
    config.update({name: value for name, value in implied.items() if name not in own})
    conflicts = {
        "acks": config["acks"] != "all",
        "retries": config.number("retries") == 0,
        IN_FLIGHT: config.number(IN_FLIGHT) > 5,
    }
    if not any(conflicts.values()):
        return None, False
    is_strict = library == "java" and version >= (4, 0, 0) and conflicts[IN_FLIGHT]
    name = IN_FLIGHT if is_strict else next(name for name in conflicts if conflicts[name])
    if not (is_refused := is_chosen or is_transactional or is_strict):
        config["enable.idempotence"] = "false"
    return f"{name}={config[name]}", is_refused
