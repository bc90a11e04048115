"""Rules for all source. An import circle counts through TYPE_CHECKING and inside a function too."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import gapless


def imports(root):
    """For each module of the package at `root`, the package's modules that it imports."""
    files = {
        ".".join(file.relative_to(root.parent).with_suffix("").parts): file
        for file in sorted(root.rglob("*.py"))
    }
    graph = {name.removesuffix(".__init__"): set() for name in files}
    for name, file in files.items():
        found = graph[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                members = (f"{base}.{alias.name}" for alias in node.names)
                found.update(member if member in graph else base for member in members)
    return {name: sorted(found & graph.keys()) for name, found in graph.items()}


def circle(root):
    """The modules of one circle, each imported by the next; empty if there is none."""
    try:
        TopologicalSorter(imports(root)).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_the_source_has_no_import_circle():
    found = circle(Path(gapless.__file__).parent)
    assert not found, " imports ".join(reversed(found))


@pytest.mark.parametrize(
    "closing",
    [
        "import shop",
        "from shop import NAME",
        "from . import NAME",
        "if TYPE_CHECKING:\n    from shop import NAME",
        "def later():\n    from shop import NAME",
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, closing):
    root = tmp_path / "shop"
    root.mkdir()
    (root / "__init__.py").write_text("from shop import orders")
    (root / "orders.py").write_text("from .prices import price")
    (root / "prices.py").write_text("import decimal")
    assert circle(root) == []
    (root / "prices.py").write_text(closing)
    assert set(circle(root)) == {"shop", "shop.orders", "shop.prices"}


def test_no_pattern_repeats_a_group_possessively():
    """Before Python 3.11.5, as in Debian 12, `(?:ab?c)*+` matches "a". Use an atomic group."""
    possessive = re.compile(r"\)([*+?]|\{+[^()\s]*\})\+")
    assert possessive.search("(?:ab?c)*+") and possessive.search("(?:ab){2,}+")
    files = Path(gapless.__file__).parent.rglob("*.py")
    assert [file.name for file in files if possessive.search(file.read_text("utf-8"))] == []
