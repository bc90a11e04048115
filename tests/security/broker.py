"""A real broker with an authorizer, and a listener for each security protocol."""

from uuid import uuid4

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from gapless.core import ports
from gapless.kafka.local.cluster import Cluster
from gapless.kafka.local.layout import ClusterLayout
from tests.security.authority import issue
from tests.servers import eventually

SECRET = "planted8c1f"
"""Part of every password, so that one search finds any of them, however it is escaped."""
PASSWORD = f'{SECRET} "quoted\\"; é=,'
PLAIN_USER, PLAIN_PASSWORD = "plain", f"{SECRET}-plain"
_SECURED = ("SASL_SSL", "SASL_PLAINTEXT", "SSL")
_MODULES = "org.apache.kafka.common.security"


class SecuredBroker:
    """`admin` comes in by the plain listener, where everything is allowed."""

    def __init__(self, folder):
        self.folder, self.authority = folder, issue("authority")
        self.cluster = Cluster(folder / "kafka")
        self.ports = ClusterLayout.load(folder / "kafka" / "layout.json").listeners(1)
        spare = (port for port in ports.pick(5) if port not in self.ports.values())
        self.ports |= dict(zip(_SECURED, list(spare), strict=False))
        self.cluster.properties = self._properties()
        self.ca = self.file(self.authority.pem)
        self.admin = AdminClient({"bootstrap.servers": self.cluster.bootstrap, "log_level": 0})

    def file(self, content):
        path = self.folder / uuid4().hex
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def at(self, protocol):
        """What every client of this listener needs."""
        address = f"{ports.HOST}:{self.ports[protocol]}"
        trust = {"ssl.ca.location": self.ca} if protocol.endswith("SSL") else {}
        return {"bootstrap.servers": address, "security.protocol": protocol.lower(), **trust}

    def user(self, acls=(), mechanism="SCRAM-SHA-512"):
        """The `[kafka]` of a new user."""
        name, kind = f"user-{uuid4().hex[:8]}", ScramMechanism[mechanism.replace("-", "_")]
        login = UserScramCredentialUpsertion(
            name, ScramCredentialInfo(kind, 4096), PASSWORD.encode()
        )
        self.admin.alter_user_scram_credentials([login])[name].result()
        self.allow(name, [("Describe", "group", name), *acls])  # a later record of the same log
        sasl = {"sasl.mechanism": mechanism, "sasl.username": name, "sasl.password": PASSWORD}
        return self.at("SASL_SSL") | sasl

    def allow(self, principal, acls):
        """Each is an operation, a kind of resource, and a name or a prefix with a `*`."""
        bindings = {_binding(f"User:{principal}", *acl) for acl in acls}
        for made in self.admin.create_acls(list(bindings)).values():
            made.result()
        anything = (ResourceType.ANY, None, ResourcePatternType.ANY, f"User:{principal}", None)
        theirs = AclBindingFilter(*anything, AclOperation.ANY, AclPermissionType.ANY)
        eventually(lambda: bindings <= set(self.admin.describe_acls(theirs).result()))

    def topic(self, name=None):
        name = name or f"topic-{uuid4().hex}"
        self.admin.create_topics([NewTopic(name, 1)])[name].result()
        eventually(lambda: name in self.admin.list_topics(timeout=30).topics)
        return name

    def _properties(self):
        broker = issue("broker", self.authority, ports.HOST)
        plain = f'{_MODULES}.plain.PlainLoginModule required user_{PLAIN_USER}="{PLAIN_PASSWORD}";'
        scram = f"{_MODULES}.scram.ScramLoginModule required;"
        protocols = {name: name for name in self.ports} | {"CONTROLLER": "PLAINTEXT"}
        return {
            "listeners": ",".join(f"{n}://{ports.HOST}:{port}" for n, port in self.ports.items()),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "connection.failed.authentication.delay.ms": 0,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.file(broker.key_pem() + broker.pem),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.file(self.authority.pem),
            "listener.name.ssl.ssl.client.auth": "required",
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": plain,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        }


def _binding(principal, operation, kind, name):
    pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
    operation = AclOperation[operation.replace("Configs", "_Configs").upper()]
    resource = ResourceType.BROKER if kind == "cluster" else ResourceType[kind.upper()]
    return AclBinding(
        resource, name.rstrip("*"), pattern, principal, "*", operation, AclPermissionType.ALLOW
    )
