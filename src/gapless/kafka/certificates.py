"""The certificates and the key that `[kafka]` names, as the PEM text that Java's client reads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gapless.errors import InvalidInput

SETTINGS = (
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_HASHED_NAME = re.compile(r"[0-9a-f]{8}\.\d+")


def trusted(kafka: Mapping[str, str]) -> str:
    """The authorities that may vouch for a broker. Empty where those are the system's own."""
    location = kafka.get("ssl.ca.location", "probe")
    texts = [_certificates("ssl.ca.pem", kafka["ssl.ca.pem"])] if "ssl.ca.pem" in kafka else []
    if location != "probe":
        files = [Path(location)]
        if files[0].is_dir():  # OpenSSL trusts only the files there that `openssl rehash` named
            files = sorted(f for f in files[0].iterdir() if _HASHED_NAME.fullmatch(f.name))
        found = b"\n".join(_read("ssl.ca.location", file) for file in files)
        texts.append(_certificates("ssl.ca.location", found.decode("latin-1")))
    return "\n".join(texts)


def identity(kafka: Mapping[str, str]) -> tuple[str, str] | None:
    """The client's key and its chain of certificates, if it has them.

    Java reads PKCS #8 alone, and not with OpenSSL's usual encryption, so the key is decrypted.
    """
    if "ssl.keystore.location" in kafka:
        return _from_keystore(kafka)
    key, chain = _either(kafka, "ssl.key"), _either(kafka, "ssl.certificate")
    if key is None and chain is None:
        return None
    if key is None or chain is None:
        raise InvalidInput("[kafka] needs both ssl.certificate.location and ssl.key.location.")
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    password = kafka.get("ssl.key.password", "").encode() if b"ENCRYPTED" in key else None
    try:
        loaded = load_pem_private_key(key, password, unsafe_skip_rsa_key_validation=True)
    except (TypeError, ValueError):
        raise _unreadable("ssl.key", "a PEM key") from None
    return _pkcs8(loaded), _certificates("ssl.certificate", chain.decode("latin-1"))


def _from_keystore(kafka: Mapping[str, str]) -> tuple[str, str]:
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    content = _read("ssl.keystore.location", Path(kafka["ssl.keystore.location"]))
    password = kafka.get("ssl.keystore.password", "").encode() or None
    try:
        key, leaf, others = pkcs12.load_key_and_certificates(content, password)
    except ValueError:
        key = leaf = None
    if key is None or leaf is None:
        raise _unreadable("ssl.keystore", "a PKCS #12 file with a key and its certificate")
    chain = b"".join(each.public_bytes(Encoding.PEM) for each in (leaf, *others))
    return _pkcs8(key), chain.decode()


def _pkcs8(key: Any) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return str(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode())


def _either(kafka: Mapping[str, str], name: str) -> bytes | None:
    if f"{name}.pem" in kafka:
        return kafka[f"{name}.pem"].encode()
    location = kafka.get(f"{name}.location")
    return None if location is None else _read(f"{name}.location", Path(location))


def _certificates(setting: str, text: str) -> str:
    """Only the certificates in the text: the same file may hold a key."""
    if found := _CERTIFICATE.findall(text):
        return "\n".join(found)
    raise InvalidInput(f"[kafka] {setting} has no certificate. Give one in PEM format.")


def _read(setting: str, file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:  # without the path, which may be a key given under the wrong name
        raise InvalidInput(f"[kafka] {setting} cannot be read: {error.strerror}.") from None


def _unreadable(name: str, kind: str) -> InvalidInput:
    return InvalidInput(
        f"[kafka] {name}.location cannot be opened. Check {name}.password, and that it is {kind}."
    )
