"""Imports a project's Python files, here and on Spark's Python workers.

They are imported under their ordinary names, so that the application and Gapless see the same
classes. Those names belong to one project at a time.
"""

import importlib
import os
import sys
import sysconfig
import tempfile
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from gapless.errors import GaplessError, InvalidInput

EVENTS = "events"
_CONVENTIONAL = (EVENTS, "projections")
_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

_lock = threading.RLock()
_imported: dict[Path, dict[str, ModuleType]] = {}
_sources: dict[Path, dict[str, bytes]] = {}
"""Each file's content when it was imported, by project and path."""
_current: list[Path] = []
_added: set[str] = set()
"""The entries of `sys.path` that are there for the current project."""


def events(root: Path) -> ModuleType | None:
    """Returns the project's events.py or events/ package, if it has one."""
    files = (root / f"{EVENTS}.py", root / EVENTS / "__init__.py")
    return module(root, EVENTS) if any(file.is_file() for file in files) else None


def module(root: Path, name: str) -> ModuleType:
    root = root.resolve()
    with _lock:
        if _current != [root] or name not in _imported.get(root, {}):
            enter(root)
        if name not in _imported.get(root, {}):
            try:
                found = _already(root, name) or importlib.import_module(name)
            except Exception as error:
                raise InvalidInput(_explained(root, name, error)) from error
            track(root)
            _imported[root][name] = found
        return _imported[root][name]


def track(root: Path) -> None:
    """Records what has been imported from the project, so that it is watched and shipped."""
    root = root.resolve()
    with _lock:
        _imported[root] = _imported.get(root, {}) | modules(root)
        sources = _sources.setdefault(root, {})
        for file in filter(None, (_file(root, each) for each in _imported[root].values())):
            if file not in sources:
                sources[file] = (root / file).read_bytes()


def is_library(file: str) -> bool:
    """Whether a file is Python's own, or an installed package's."""
    is_installed = not _INSTALLED.isdisjoint(file.replace("\\", "/").split("/"))
    return is_installed or file.startswith(_STANDARD_LIBRARY)


def enter(root: Path, folders: Sequence[str] = ()) -> None:
    """Makes `import events` resolve to this project's module from now on.

    Packages are found in the project's folder, in these `folders` of it, and last in its src/.
    """
    with _lock:
        if _current and _current != [root]:
            _imported.setdefault(_current[0], {}).update(modules(_current[0]))
            _evict(_current[0])
            sys.path[:] = [entry for entry in sys.path if entry not in _added]
            _added.clear()
        for name, each in list(sys.modules.items()):
            if name.partition(".")[0] in _CONVENTIONAL and not _file(root, each):
                del sys.modules[name]
        _current[:] = [root]
        sys.modules.update(_imported.get(root, {}))
        first, last = [str(root / each) for each in ("", *folders)], str(root / "src")
        rest = [entry for entry in sys.path if entry not in first]
        if last not in (*first, *rest) and (root / "src").is_dir():
            rest.append(last)
            _added.add(last)
        sys.path[:] = [*first, *rest]
        _added.update(first)
        importlib.invalidate_caches()


def refresh(root: Path) -> None:
    """Unloads the project's modules if any file was edited, so that they are imported again."""
    root = root.resolve()
    with _lock:
        files = _sources.get(root, {}).items()
        if any(not (root / f).is_file() or (root / f).read_bytes() != was for f, was in files):
            for file, _ in files:  # a cached file of the same second and size would be trusted
                folder, stem = (root / file).parent / "__pycache__", Path(file).stem
                for cached in folder.glob(f"{stem}.*.pyc"):
                    cached.unlink(missing_ok=True)
            _evict(root)
            del _imported[root], _sources[root]


def files(root: Path) -> list[str]:
    """Returns the project's imported files, as paths within its folder."""
    with _lock:
        return list(_sources.get(root.resolve(), ()))


def modules(root: Path) -> dict[str, ModuleType]:
    """Returns the modules that this process has imported from the project's folder."""
    return {n: m for n, m in list(sys.modules.items()) if n != "__main__" and _file(root, m)}


@dataclass(frozen=True)
class Shipment:
    """A copy of a project's imported files, for a Spark executor that may not share its disk."""

    files: tuple[tuple[str, bytes], ...]
    folders: tuple[str, ...] = ()
    """Where packages lie within the project's folder, such as `src`."""
    outside: tuple[str, ...] = ()
    """The rest of `sys.path` that is no installation. It serves executors that share the disk."""

    @classmethod
    def of(cls, root: Path) -> "Shipment":
        with _lock:
            root = root.resolve()
            files = tuple(sorted(_sources.get(root, {}).items()))
            imported = ((name, _file(root, m)) for name, m in _imported.get(root, {}).items())
            folders = {_folder(name, file) for name, file in imported if file} - {""}
            paths = (Path(entry).resolve() for entry in sys.path if not is_library(entry + os.sep))
            outside = (str(p) for p in paths if p.is_dir() and not p.is_relative_to(root))
            return cls(files, tuple(sorted(folders)), tuple(outside))

    def unpack(self) -> Path:
        """Writes the files on an executor, and returns the folder that serves as the project's."""
        root = _unpacked(self)
        enter(root, self.folders)
        sys.path += [entry for entry in self.outside if entry not in sys.path]
        return root


@cache
def _unpacked(shipment: Shipment) -> Path:
    from pyspark import SparkFiles

    # Spark removes this folder when the application ends.
    root = Path(tempfile.mkdtemp(prefix="gapless-", dir=SparkFiles.getRootDirectory())).resolve()
    for name, data in shipment.files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def _file(root: Path, module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or is_library(file):
        return None
    return _within(root, file)


@cache
def _within(root: Path, file: str) -> str | None:
    path = Path(file).resolve()
    is_ours = path.is_relative_to(Path(__file__).resolve().parents[1])
    return path.relative_to(root).as_posix() if path.is_relative_to(root) and not is_ours else None


def _folder(name: str, file: str) -> str:
    """The folder from which a module's name leads to its file."""
    stem = file.removesuffix(".py").removesuffix("/__init__")
    folder, found, rest = f"/{stem}".rpartition("/" + name.replace(".", "/"))
    return folder[1:] if found and not rest else ""


def _already(root: Path, name: str) -> ModuleType | None:
    """Finds the file's module, which the application may have imported under another name."""
    stem = name.replace(".", "/")
    files = (f"{stem}.py", f"{stem}/__init__.py")
    return next((each for each in modules(root).values() if _file(root, each) in files), None)


def _evict(root: Path) -> None:
    for name in modules(root):
        del sys.modules[name]


def _explained(root: Path, name: str, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if Path(f.filename).is_relative_to(root) and not is_library(f[0])]
    location = f"{name.replace('.', '/')}.py"
    if own:
        location = f"{Path(own[-1].filename).relative_to(root).as_posix()}, line {own[-1].lineno}"
    if isinstance(error, GaplessError):
        return f"{location}: {error}"
    return f"{location}: {type(error).__name__}: {error}. Correct it, so that it can be imported."
