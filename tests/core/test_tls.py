"""Each TLS client in Python, under the defaults of Python 3.13 and later."""

import ssl
from contextlib import suppress

import pytest

from gapless.connectors.sources.mariadb_url import MariadbAddress
from gapless.schema.records.registry import Registry
from gapless.store.cassandra import address, driver
from tests.security.authority import issue

CLIENTS = {
    "store": lambda ca: driver._tls(address.parse(f"cassandra://node/shop?sslrootcert={ca}")),
    "source": lambda ca: MariadbAddress.parse(
        f"mariadb://me@db/shop?sslrootcert={ca}"
    ).pymysql_options()["ssl"],
    "registry": lambda ca: (
        Registry({"url": "https://127.0.0.1", "ssl.ca.location": ca})._client._rest_client.verify
    ),
}


def shake_hands(client, identity, folder):
    """In memory, with a server that has this identity."""
    (folder / "server.pem").write_text(identity.key_pem() + identity.pem)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "server.pem")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ours = client.wrap_bio(down, up, server_hostname="127.0.0.1")
    for side in [ours, server.wrap_bio(up, down, server_side=True)] * 2:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    ours.do_handshake()


@pytest.mark.parametrize("client", CLIENTS)
def test_an_authority_without_key_usage_is_trusted_and_no_other(client, tmp_path, monkeypatch):
    def strict(default=ssl.create_default_context, **options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    authority, file = issue("authority"), tmp_path / "ca.pem"
    file.write_text(authority.pem)
    server, context = issue("server", authority, "127.0.0.1"), CLIENTS[client](str(file))
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(strict(cafile=file), server, tmp_path)
    shake_hands(context, server, tmp_path)
    for wrong in (
        issue("server", issue("x"), "127.0.0.1"),
        issue("server", authority, "127.0.0.2"),
    ):
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(context, wrong, tmp_path)
