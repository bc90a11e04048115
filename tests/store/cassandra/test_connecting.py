"""The URL: how it is read, and its password and TLS against a node that demands both."""

import datetime
import ipaddress
import subprocess
import sys
from contextlib import closing
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from gapless.core import ports
from gapless.core.events import Append
from gapless.core.ports import HOST
from gapless.core.settings import LogSettings
from gapless.errors import GaplessError, InvalidInput, Unavailable
from gapless.store import open_store
from gapless.store.cassandra.address import parse
from tests.cassandra_server import Node
from tests.servers import eventually
from tests.store.kit import event


@given(st.text(min_size=1), st.text())
def test_any_user_and_password_survive_the_url(user, password):
    address = parse(f"cassandra://{quote(user, '')}:{quote(password, '')}@a,b.c:1,[::1]:2/Shop")
    assert (address.user, address.password, address.keyspace) == (user, password, "Shop")
    assert address.nodes == (("a", 9042), ("b.c", 1), ("::1", 2))


@given(*[st.text("ab1:@/?#%,=& ", max_size=5)] * 2)
def test_a_password_that_was_not_encoded_is_never_shown(before, after):
    try:
        shown = repr(parse(f"cassandra://me:{before}hunter2{after}@host/shop"))
    except InvalidInput as refusal:
        shown = str(refusal)
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("host", "cannot be read"),
        ("host:70000/shop", "cannot be read"),
        ('host/sh"op', "cannot be read"),
        ("host/shop?password=x", "unknown option. There are: datacenter"),
        ("host/shop?replication=a':3", "replication must be a number"),
        ("host/shop?sslmode=require", "sslmode must be"),
        ("host/shop?timeout=0", "timeout must be"),
    ],
)
def test_a_wrong_url_is_refused(rest, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse(f"cassandra://{rest}")


def test_a_new_keyspace_has_three_replicas_where_there_are_the_nodes():
    def replication(options, nodes):
        return parse(f"cassandra://host/shop?{options}").replication("near", nodes)

    assert [replication("", nodes) for nodes in (1, 9)] == [{"near": 1}, {"near": 3}]
    assert replication("replication=5", 9) == {"near": 5}
    assert replication("replication=east:3,west-1:2", 9) == {"east": 3, "west-1": 2}


def test_without_the_driver_the_store_and_the_source_say_what_to_install():
    script = """
import sys
sys.modules["cassandra"] = None
from gapless.errors import InvalidInput
from gapless.core.settings.sources import SourceSettings
from gapless.connectors.sources.table import open_table
from gapless.store import open_store

for use in (open_store, lambda url: open_table(SourceSettings(url, "table"))):
    try:
        use("cassandra://127.0.0.1:1/shop")
    except InvalidInput as error:
        print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.count("pip install '.[cassandra]'") == 2


def test_a_node_that_is_away_or_a_datacenter_that_does_not_exist_is_named(url):
    with pytest.raises(Unavailable, match="Connection refused") as refusal:
        open_store(f"cassandra://me:hunter2@{HOST}:{ports.pick(1)[0]}/shop")
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(InvalidInput, match="Did you mean 'datacenter1'"):
        open_store(f"{url}?datacenter=datacenter2")


def certify(folder, name, subject):
    """Writes a certificate that signs itself, and beside it one file with its key too."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    owner, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(owner, owner, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([subject]), critical=False)
    pem = serialization.Encoding.PEM
    public = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / f"{name}.crt").write_bytes(public)
    (folder / f"{name}.pem").write_bytes(private + public)
    return str(folder / f"{name}.crt"), str(folder / f"{name}.pem")


def test_a_node_that_demands_a_password_and_tls_from_both_sides(cassandra, tmp_path):
    node_crt, node_pem = certify(tmp_path, "node", x509.IPAddress(ipaddress.ip_address(HOST)))
    our_crt, our_pem = certify(tmp_path, "client", x509.DNSName("client"))
    tls = {"enabled": True, "require_client_auth": True, "keystore": node_pem}
    tls["truststore"] = our_crt
    tls["ssl_context_factory"] = {
        "class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"
    }
    node = Node(
        tmp_path,
        authenticator="PasswordAuthenticator",
        client_encryption_options=tls,
    )

    def url(login="cassandra:cassandra@", trusted=node_crt):
        files = f"sslrootcert={quote(trusted)}&sslcert={quote(our_pem)}"
        return f"cassandra://{login}{HOST}:{node.port}/shop?{files}"

    def once_it_has_its_first_role():
        try:
            return open_store(url())
        except GaplessError as error:
            assert "credentials" in str(error)

    node.start()
    with closing(node):
        node.wait()
        with closing(eventually(once_it_has_its_first_role)) as store:
            store.create_log("log", LogSettings())
            assert store.append("log", [Append("s", [event(1)])])[0].added == 1
        for wrong, cause in (
            (url(login="cassandra:hunter2@"), "credentials"),
            (url(login=""), "requires authentication"),
            (url(trusted=our_crt), "certificate verify failed"),
            (url(trusted=str(tmp_path / "none")), "TLS file cannot be used"),
        ):
            with pytest.raises(InvalidInput, match=cause) as refusal:
                open_store(wrong)
            assert "hunter2" not in str(refusal.value)
