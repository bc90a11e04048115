"""OAUTHBEARER on a real broker that takes unsigned tokens, and a stand-in for an OIDC provider."""

import json
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import gapless
from gapless.errors import DeliveryFailed, Denied, InvalidInput, Unavailable
from gapless.kafka import properties
from gapless.kafka.foreign_topic import ForeignTopic
from tests.projector.pipeline.rig import TOTALS, Rig
from tests.security.broker import SECRET, SecuredBroker

LOGIN = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
OAUTH = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "OAUTHBEARER"}
TOKENS = f"""
import base64, json, time

def token(config):
    claims = dict(sub="ANONYMOUS", scope=config, iat=time.time() - 1, exp=time.time() + 600)
    parts = (json.dumps(each).encode() for each in (dict(alg="none"), claims))
    text = "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)
    return text, claims["exp"]

def failing(config):
    raise PermissionError("{SECRET}")
"""


class TokenBroker(SecuredBroker):
    def _properties(self):
        listener = "listener.name.sasl_plaintext"
        validator = 'unsecuredLoginStringClaim_sub="x" unsecuredValidatorRequiredScope="shop"'
        return super()._properties() | {
            f"{listener}.sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{listener}.oauthbearer.sasl.jaas.config": f"{LOGIN} {validator};",
        }


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": "invalid_client", "sent": SECRET}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def closed():
    """An address of ours at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def oidc(bootstrap, provider):
    given = {"method": "oidc", "client.id": "shop", "client.secret": SECRET}
    given["token.endpoint.url"] = f"http://{provider}/token"
    named = {f"sasl.oauthbearer.{key}": value for key, value in given.items()}
    return OAUTH | named | {"bootstrap.servers": bootstrap}


@pytest.fixture
def with_a_wrong_secret(closed):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as provider:
        threading.Thread(target=provider.serve_forever, args=(0.02,), daemon=True).start()
        yield oidc(closed, f"127.0.0.1:{provider.server_port}")
        provider.shutdown()


def test_a_wrong_oidc_secret_is_named(with_a_wrong_secret):
    with pytest.raises(Denied, match=r"\(invalid_client\).*client\.secret") as raised:
        ForeignTopic(with_a_wrong_secret, "any", timeout=3600).layout()
    assert SECRET not in str(raised.value)


def test_a_producer_names_a_wrong_oidc_secret(with_a_wrong_secret):
    with (
        pytest.raises(DeliveryFailed, match="invalid_client"),
        gapless.Producer(with_a_wrong_secret, timeout=3600) as producer,
    ):
        producer.send("any", b"value")


def test_a_provider_that_is_away_is_an_outage_with_its_name(closed):
    with pytest.raises(Unavailable, match=r"token\.endpoint\.url"):
        ForeignTopic(oidc(closed, closed), "any", timeout=2).layout()


def test_kerberos_names_what_the_wheel_lacks():
    with pytest.raises(InvalidInput, match=r"GSSAPI, which is the default.*Cyrus SASL"):
        properties.check({"security.protocol": "sasl_plaintext"})


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("tokens.py", "must name a function"),
        ("gone.py:token", r"cannot be imported \(FileNotFoundError"),
        ("tokens.py:gone", "has no function 'gone'"),
        pytest.param("tokens.py:failing", "has no OAUTHBEARER token", marks=pytest.mark.extended),
    ],
)
def test_a_token_function_that_cannot_be_used_is_named(tmp_path, caplog, name, cause):
    (tmp_path / "tokens.py").write_text(TOKENS)
    with pytest.raises((InvalidInput, Denied), match=cause) as raised:
        properties.check(OAUTH | {"oauth_cb": f"{tmp_path}/{name}"})
    assert ("PermissionError" in caplog.text) == name.endswith("failing")
    assert SECRET not in f"{raised.value} {caplog.text}"


@pytest.mark.extended
def test_a_projects_token_function_logs_in_each_client_but_sparks(spark, tmp_path):
    broker = TokenBroker(tmp_path)
    with broker.cluster, closing(Rig(tmp_path / "shop", broker.cluster.bootstrap)) as rig:
        (rig.root / "tokens.py").write_text(TOKENS)
        claims = 'unsecuredLoginStringClaim_sub="ANONYMOUS" unsecuredLoginStringClaim_scope="shop"'
        rig.settings["kafka"] = kafka = broker.at("SASL_PLAINTEXT") | OAUTH
        kafka |= {"oauth_cb": "tokens.py:token", "sasl.oauthbearer.config": "another"}
        kafka["java.sasl.jaas.config"] = f"{LOGIN} {claims};"
        rig.declare().define("totals", TOTALS).fill(20)
        assert "refuses the OAUTHBEARER token" in rig.run("relay")[0]

        kafka["sasl.oauthbearer.config"] = "shop"
        rig.reopen()
        assert (rig.run(), rig.rows("totals")) == ([], rig.expected_totals())
        assert rig.cli("audit")[0] == 0  # which reads the topic with Spark's client
        assert "oauth" not in str(rig.json("doctor")["unchecked"]).lower()
        broker.cluster.kill(1)
