"""The JVM libraries pinned in jars.lock, fetched once into a cache that is the user's own."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from importlib import resources
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from gapless.core import locks, tls
from gapless.core.backoff import Backoff
from gapless.core.jvm import maven
from gapless.errors import GaplessError, did_you_mean

OFFLINE = "GAPLESS_JARS"
_ATTEMPTS = 4


@dataclass(frozen=True)
class Jar:
    coordinates: str
    """`group:artifact:version`"""
    size: int
    sha256: str

    @property
    def name(self) -> str:
        _, artifact, version = self.coordinates.split(":")
        return f"{artifact}-{version}.jar"

    @property
    def path(self) -> str:
        """Its path in a Maven repository."""
        group, artifact, version = self.coordinates.split(":")
        return f"{group.replace('.', '/')}/{artifact}/{version}/{self.name}"

    def matches(self, file: Path) -> bool:
        if not file.is_file():
            return False
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest() == self.sha256


def fetch(group: str) -> list[Path]:
    """The class path of a group in jars.lock, such as "broker" or "spark"."""
    return provide(pinned(group), cache() / "jars", f"Fetching {group} libraries")


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gapless"


def pinned(group: str) -> list[Jar]:
    groups: dict[str, list[Jar]] = {}
    for line in resources.files("gapless.core.jvm").joinpath("jars.lock").read_text().splitlines():
        if not line.startswith("#"):
            name, coordinates, size, sha256 = line.split()
            groups.setdefault(name, []).append(Jar(coordinates, int(size), sha256))
    if group not in groups:
        raise GaplessError(f"No libraries are pinned for {group!r}. {did_you_mean(group, groups)}")
    return groups[group]


def provide(jars: Sequence[Jar], cache: Path, title: str) -> list[Path]:
    """Put the jars in the cache. A file gets its name there only once its checksum is right."""

    def missing() -> list[Jar]:
        return [jar for jar in jars if not jar.matches(cache / jar.name)]

    if missing():
        with locks.holding(cache / ".lock"):
            if remote := [jar for jar in missing() if not _copy(jar, cache)]:
                _download_all(remote, cache, title)
    return [cache / jar.name for jar in jars]


def _copy(jar: Jar, cache: Path) -> bool:
    offline = os.environ.get(OFFLINE)
    copies = [Path(offline, jar.name), Path(offline, jar.path)] if offline else []
    for copy in [*copies, maven.local() / jar.path]:
        if jar.matches(copy):
            shutil.copyfile(copy, cache / ".part")
            (cache / ".part").replace(cache / jar.name)
            return True
    if offline:
        raise GaplessError(
            f"{OFFLINE} is {offline}, which has no intact {jar.name} ({jar.coordinates}). "
            f"Put it there, or unset {OFFLINE} to download it."
        )
    return False


def _download_all(jars: Sequence[Jar], cache: Path, title: str) -> None:
    repository = maven.remote()
    console = Console(stderr=True)
    with Progress(title, BarColumn(), DownloadColumn(), console=console) as progress:
        task = progress.add_task(title, total=sum(jar.size for jar in jars))
        for jar in jars:
            _download(jar, repository, cache / ".part", partial(progress.advance, task))
            (cache / ".part").replace(cache / jar.name)


def _download(
    jar: Jar, repository: maven.Repository, target: Path, advance: Callable[[int], None]
) -> None:
    context = tls.client_context()
    for attempt in range(1, _ATTEMPTS + 1):
        with target.open("wb") as file:
            try:
                with urlopen(repository.request(jar.path), timeout=30, context=context) as response:
                    while file.tell() <= jar.size and (chunk := response.read(1 << 16)):
                        advance(file.write(chunk))
                cause, transient = "its checksum is not the pinned one", file.tell() < jar.size
            except HTTPError as error:
                cause, transient = f"HTTP {error.code}", error.code == 429 or error.code >= 500
            except (OSError, HTTPException) as error:
                cause, transient = str(getattr(error, "reason", error)), True
        if jar.matches(target):
            return
        advance(-target.stat().st_size)
        target.unlink()
        if not transient or attempt == _ATTEMPTS:
            raise GaplessError(
                f"Could not fetch {jar.name} from {repository.url}: {cause}. Check the network "
                f"and the mirror (~/.m2/settings.xml or {maven.OVERRIDE}), or set {OFFLINE} to a "
                "folder that holds the jars."
            )
        time.sleep(Backoff(first=0.25).delay(attempt))
