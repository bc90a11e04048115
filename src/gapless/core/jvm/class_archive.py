"""Class data sharing: a JVM starts in half the time from the classes that an earlier one loaded."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from gapless.core.jvm import jars, java


class ClassArchive:
    """The archive is only a cache: a JVM that cannot use it loads its classes from the jars."""

    def __init__(self, name: str, class_path: Iterable[Path]) -> None:
        files = (java.find().resolve(), *class_path)
        identity = repr([(str(file), file.stat().st_mtime_ns) for file in files])
        self._file = jars.cache() / f"{name}-{sha256(identity.encode()).hexdigest()[:16]}.jsa"
        self._name = name

    @property
    def exists(self) -> bool:
        return self._file.exists()

    def options(self, draft: Path) -> list[str]:
        """The JVM's options. Without an archive, the JVM writes one to `draft` as it exits."""
        draft.unlink(missing_ok=True)
        # A JVM whose parent was killed still writes its draft, which nobody then keeps.
        for orphan in self._file.parent.glob(f"{self._name}-*.draft"):
            with suppress(OSError):
                orphan.unlink()
        use, make = f"-XX:SharedArchiveFile={self._file}", f"-XX:ArchiveClassesAtExit={draft}"
        return [use if self.exists else make, "-Xlog:cds*=off"]

    def keep(self, draft: Path) -> None:
        """Makes the draft the archive. Call it after a clean exit, when the draft is complete."""
        with suppress(OSError):
            whole = Path(shutil.move(draft, self._file.with_suffix(f".{os.getpid()}")))
            older = sorted(self._file.parent.glob(f"{self._name}-*.jsa"), key=os.path.getmtime)
            whole.replace(self._file)
            for file in older[:-2]:
                file.unlink()
