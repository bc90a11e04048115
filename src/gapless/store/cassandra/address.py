"""Parses a `cassandra://` URL. No error quotes it, since any part might be a password."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from gapless.errors import InvalidInput

_URL = re.compile(
    r"cassandra://(?:(?P<user>[^:@/?#]+):(?P<password>[^@/?#]*)@)?(?P<nodes>[^@/?#]+)"
    r"/(?P<keyspace>\w{1,48})(?:\?(?P<options>[^@#]*))?",
    re.ASCII,
)
_NODE = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)
_COPIES = r"[1-9]\d?"
_OPTIONS = {
    "datacenter": (r".+", "a datacenter's name"),
    "replication": (
        rf"{_COPIES}|[\w.-]+:{_COPIES}(,[\w.-]+:{_COPIES})*",
        "a number, or a list such as east:3,west:3",
    ),
    "timeout": (r"[1-9]\d{0,3}", "1 to 9999 seconds"),
    "sslmode": ("disable|verify-ca|verify-full", "disable, verify-ca or verify-full"),
    "sslrootcert": (r"[^\0]+", "a file"),
    "sslcert": (r"[^\0]+", "a file"),
    "sslkey": (r"[^\0]+", "a file"),
}


@dataclass(frozen=True)
class CassandraAddress:
    nodes: tuple[tuple[str, int], ...]
    keyspace: str
    user: str | None = None
    password: str = field(default="", repr=False)
    options: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"Cassandra ({self.nodes[0][0]}/{self.keyspace})"

    @property
    def timeout(self) -> int:
        """Seconds for which a request is tried."""
        return int(self.options.get("timeout", 30))

    @property
    def patience(self) -> float:
        """Seconds for which a node may be silent before another is tried."""
        return max(self.timeout / 6, min(self.timeout / 2, 2))

    @property
    def sslmode(self) -> str:
        """The TLS mode. It defaults to verify-full if the URL names a certificate or a key."""
        has_files = any(name.startswith("ssl") for name in self.options)
        return self.options.get("sslmode", "verify-full" if has_files else "disable")

    def replication(self, datacenter: str, nodes: int) -> dict[str, int]:
        """A new keyspace's replication factors, seen from a datacenter with so many nodes."""
        wanted = self.options.get("replication", str(min(3, nodes)))
        parts = (part.rpartition(":") for part in wanted.split(","))
        return {name or datacenter: int(copies) for name, _, copies in parts}


def parse(url: str) -> CassandraAddress:
    match = _URL.fullmatch(url)
    found = [_NODE.fullmatch(node) for node in match["nodes"].split(",")] if match else []
    nodes = tuple((node[1] or node[2], int(node[3] or 9042)) for node in found if node)
    if not match or len(nodes) < len(found) or not all(0 < port < 2**16 for _, port in nodes):
        raise InvalidInput(
            "A Cassandra URL cannot be read. Write cassandra://user:password@host:9042/keyspace, "
            "and percent-encode special characters in the password."
        )
    user = match["user"] and unquote(match["user"])
    password, options = unquote(match["password"] or ""), _options(match["options"] or "")
    return CassandraAddress(nodes, match["keyspace"], user, password, options)


def _options(query: str) -> dict[str, str]:
    options = dict(parse_qsl(query, keep_blank_values=True))
    for name, value in options.items():
        if name not in _OPTIONS:
            raise InvalidInput(
                f"A Cassandra URL has an unknown option. There are: {', '.join(_OPTIONS)}."
            )
        pattern, meaning = _OPTIONS[name]
        if not re.fullmatch(pattern, value, re.ASCII):
            raise InvalidInput(f"In a Cassandra URL, {name} must be {meaning}.")
    return options
