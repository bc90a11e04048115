"""Translates a client file's TLS and SASL settings for librdkafka, which the doctor uses."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from gapless.core.jvm import java
from gapless.errors import InvalidInput
from gapless.ops.doctor.clients.file import ClientFile

_CONNECTING = ("security.protocol", "ssl.", "sasl.", "enable.ssl.", "enable.sasl.")
_RUNS_CODE = ("sasl.kerberos.kinit.cmd", "ssl.engine.", "ssl.providers")
_SAME = ("security.protocol", "sasl.mechanism", "sasl.kerberos.service.name", "ssl.key.password")
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")
_JAAS_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_JAAS_NAMES = {
    "username": "sasl.username",
    "password": "sasl.password",
    "keyTab": "sasl.kerberos.keytab",
    "principal": "sasl.kerberos.principal",
}
_PEM_BLOCK = re.compile(r"(-----BEGIN .+?-----)(.+?)(-----END .+?-----)", re.DOTALL)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


def connecting(file: ClientFile) -> dict[str, str]:
    """The login settings, which hold secrets, without any that would run a command or load code."""
    if "librdkafka" in file.versions:
        given = file.properties("librdkafka")
        wanted = (key for key in given if key.startswith(_CONNECTING))
        return {key: given[key].strip() for key in wanted if not key.startswith(_RUNS_CODE)}
    given = {key: text.strip() for key, text in file.properties("java").items()}
    settings = {key: given[key] for key in _SAME if key in given}
    protocol = given.get("security.protocol", "").upper()
    if protocol.startswith("SASL"):
        settings |= _login(file.name, given)
    if protocol.endswith("SSL"):
        settings |= _trust(file.name, given) | _identity(file.name, given)
        if given.get("ssl.endpoint.identification.algorithm") == "":
            settings["ssl.endpoint.identification.algorithm"] = "none"
    return settings


def _login(name: str, given: Mapping[str, str]) -> dict[str, str]:
    mechanism = given.get("sasl.mechanism", "GSSAPI")
    if mechanism not in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI"):
        raise InvalidInput(
            f"{name} has a sasl.mechanism that needs Java's own login code. To connect, give a "
            "file with librdkafka's settings for it."
        )
    options = {
        option: _JAAS_ESCAPE.sub(_unescaped, double or single or bare)
        for option, double, single, bare in _JAAS_OPTION.findall(given.get("sasl.jaas.config", ""))
    }
    if mechanism != "GSSAPI" and not options.keys() >= {"username", "password"}:
        raise InvalidInput(f"{name} has no username and password in sasl.jaas.config. Add them.")
    return {ours: options[theirs] for theirs, ours in _JAAS_NAMES.items() if theirs in options}


def _unescaped(match: re.Match[str]) -> str:
    return chr(int(match[1], 8)) if match[1][0] in "01234567" else _CONTROLS.get(match[1], match[1])


def _trust(name: str, given: Mapping[str, str]) -> dict[str, str]:
    if "ssl.truststore.certificates" in given:
        return {"ssl.ca.pem": _pem(given["ssl.truststore.certificates"])}
    if not (location := given.get("ssl.truststore.location")):
        return {}
    if given.get("ssl.truststore.type", "").upper() == "PEM":
        return {"ssl.ca.location": location}
    keytool = java.find().resolve().with_name("keytool")
    command = [str(keytool), "-list", "-rfc", "-keystore", location]
    password = given.get("ssl.truststore.password")
    listed = subprocess.run(
        command + ["-storepass:env", "STORE_PASSWORD"] * bool(password),
        env=os.environ | {"STORE_PASSWORD": password or ""},  # any user can read arguments
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if not (certificates := _CERTIFICATE.findall(listed.stdout.decode("latin-1"))):
        raise InvalidInput(
            f"{name}: keytool finds no certificate in ssl.truststore.location. Check that path "
            "and ssl.truststore.password."
        )
    return {"ssl.ca.pem": "\n".join(certificates)}


def _identity(name: str, given: Mapping[str, str]) -> dict[str, str]:
    if "ssl.keystore.key" in given:
        chain = _pem(given.get("ssl.keystore.certificate.chain", ""))
        return {"ssl.key.pem": _pem(given["ssl.keystore.key"]), "ssl.certificate.pem": chain}
    if not (location := given.get("ssl.keystore.location")):
        return {}
    if given.get("ssl.keystore.type", "").upper() == "PEM":
        return {"ssl.key.location": location, "ssl.certificate.location": location}
    # keytool writes PKCS12 by default, whatever the file is called.
    if Path(location).is_file() and Path(location).read_bytes().startswith(b"\xfe\xed\xfe\xed"):
        raise InvalidInput(
            f"{name}: librdkafka cannot read a JKS keystore. Convert it with `keytool "
            "-importkeystore -srckeystore OLD -destkeystore NEW -deststoretype PKCS12`."
        )
    password = given.get("ssl.keystore.password", "")
    return {"ssl.keystore.location": location, "ssl.keystore.password": password}


def _pem(text: str) -> str:
    """Wraps PEM text for OpenSSL. Java also takes it on one line, as a properties file gives it."""
    lines = []
    for begin, body, end in _PEM_BLOCK.findall(text):
        lines += [begin, *re.findall(".{1,64}", "".join(body.split())), end]
    return "\n".join(lines) + "\n"
