"""Where this user's Maven artifacts come from, by the rules of Maven's own settings.xml."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import Request
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gapless.errors import GaplessError

CENTRAL = "https://repo.maven.apache.org/maven2"
OVERRIDE = "GAPLESS_MAVEN_URL"


@dataclass(frozen=True)
class Repository:
    url: str
    """The URL holds no credentials, so it may be shown."""
    login: str | None = field(default=None, repr=False)

    @classmethod
    def at(cls, url: str, login: str | None = None) -> "Repository":
        if not re.fullmatch(r"(https?://[^/@\s]*@?|file://)[^@\s]+", url):
            raise GaplessError(
                f"The Maven mirror's address is not a valid URL. Correct {OVERRIDE} or "
                "~/.m2/settings.xml; in a password, write / as %2F and @ as %40."
            )
        parts = urlsplit(url.rstrip("/"))
        user, _, host = parts.netloc.rpartition("@")
        return cls(parts._replace(netloc=host).geturl(), unquote(user) or login)

    def request(self, path: str) -> Request:
        request = Request(f"{self.url}/{path}", headers={"User-Agent": "gapless"})
        if self.login:  # a redirect may lead to another host, which must not see it
            token = b64encode(self.login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        return request


def remote() -> Repository:
    """The override, else the user's mirror of Maven Central, else Central itself."""
    if url := os.environ.get(OVERRIDE):
        return Repository.at(url)
    settings = _settings()
    mirrors = settings.findall("{*}mirrors/{*}mirror")
    mirrors.sort(key=lambda mirror: _text(mirror, "mirrorOf") != "central")  # exact match first
    for mirror in mirrors:
        covered = {name.strip() for name in _text(mirror, "mirrorOf").split(",")}
        if covered & {"central", "*", "external:*"} and "!central" not in covered:
            return Repository.at(_text(mirror, "url"), _login(settings, _text(mirror, "id")))
    return Repository(CENTRAL)


def local() -> Path:
    """The folder where Maven keeps what it has downloaded."""
    return Path(_text(_settings(), "localRepository") or Path.home() / ".m2" / "repository")


def _settings() -> Element:
    path = Path.home() / ".m2" / "settings.xml"
    try:
        return ElementTree.parse(path).getroot()
    except FileNotFoundError:
        return Element("settings")
    except ElementTree.ParseError as error:
        raise GaplessError(f"{path} is not valid XML ({error}). Correct it.") from None


def _login(settings: Element, mirror: str) -> str | None:
    for server in settings.findall("{*}servers/{*}server"):
        if _text(server, "id") == mirror and (user := _text(server, "username")):
            password = _text(server, "password")
            if re.fullmatch(r"\{.+\}", password):
                raise GaplessError(
                    f"The password of the Maven mirror {mirror!r} is encrypted, and only Maven "
                    f"can read it. Set {OVERRIDE} to https://USER:PASSWORD@HOST/PATH."
                )
            return f"{user}:{password}"
    return None


def _text(element: Element, name: str) -> str:
    text = element.findtext(f"{{*}}{name}", "").strip().replace("${user.home}", str(Path.home()))
    return re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], match[0]), text)
