"""Reads a Kafka client's properties file, and infers which client and role it is for."""

from dataclasses import dataclass, field
from pathlib import Path

import javaproperties

from gapless.core.formats import files
from gapless.errors import InvalidInput
from gapless.ops.doctor.clients import defaults, names
from gapless.ops.doctor.facts import ClientFacts, Library, Version
from gapless.ops.doctor.report import Unchecked

MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class ClientFile:
    name: str
    text: str = field(repr=False)
    versions: dict[Library, Version]
    """The client libraries to judge it for: both, if nothing tells which one reads it."""

    def properties(self, library: Library) -> dict[str, str]:
        try:
            return parse(self.text, library)
        except javaproperties.InvalidUEscapeError:
            raise InvalidInput(
                f"{self.name} has a \\u that no four hex digits follow, which Java refuses. "
                "Write each backslash twice."
            ) from None

    def clients(self) -> list[ClientFacts]:
        clients = []
        for library, version in self.versions.items():
            given = self.properties(library)
            roles = (
                [role for role, telling in names.ROLES.items() if telling & given.keys()]
                or [role for role in names.ROLES if role in self.name.lower()]
                or list(names.ROLES)
            )
            subject = f"{self.name} as {defaults.describe(library, version)} {' and '.join(roles)}"
            clients.append(defaults.resolve(subject, library, version, roles, given))
        return clients

    def unchecked(self) -> list[Unchecked]:
        reasons = [
            f"Defaults after {defaults.describe(library, defaults.NEWEST[library])} are not "
            "known, so it was judged by those."
            for library, version in self.versions.items()
            if version[:2] > defaults.NEWEST[library][:2]
        ]
        keys = parse(self.text, "librdkafka").keys()
        if nested := [
            n for n in names.JUDGED if any(key.endswith(f".{n}") for key in keys - names.KNOWN)
        ]:
            reasons.append(
                f"It has {', '.join(nested)} under a prefix, for a framework with defaults of its "
                "own. Put those in a file without the prefix to have them judged."
            )
        return [Unchecked(self.name, reason) for reason in reasons]


def parse(text: str, library: Library) -> dict[str, str]:
    """Parses properties. In the files of librdkafka's tools, a backslash is no escape."""
    escaped = text if library == "java" else text.replace("\\", "\\\\")
    return javaproperties.loads(escaped)


def read(path: Path, client: str | None = None) -> ClientFile:
    text = _text(path)
    keys = parse(text, "librdkafka").keys()
    if not keys & names.KNOWN:
        raise InvalidInput(
            f"{path} has no Kafka client setting. Give a properties file with lines such as "
            "acks=all, without quotes, and without a framework's prefix such as spring.kafka."
        )
    if client:
        return ClientFile(path.name, text, dict([defaults.parse_client(client)]))
    votes = {library: len(telling & keys) for library, telling in names.ONLY.items()}
    likeliest = [library for library in votes if votes[library] == max(votes.values())]
    return ClientFile(path.name, text, {library: defaults.NEWEST[library] for library in likeliest})


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check its path.") from None
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{path} has over {MAX_BYTES:,} bytes. Name a client's properties file.")
    return files.decode(content, files.encoding_of(content, "latin-1"), "replace")  # as Java does
