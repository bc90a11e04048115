"""A fingerprint changes with the code that a function can reach, and with nothing else."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

import gapless
from gapless.errors import InvalidInput
from gapless.schema import code
from gapless.schema.fingerprints import digest
from gapless.tables.projections import definitions
from tests.schema import reaching
from tests.schema.reaching import CASES

RELEASED = json.loads(Path(__file__).with_name("release_fingerprints.json").read_text())
"""What release 0.1 printed for `reaching.py`, by projection and version of Python."""
PINNED = "715942ec05da8b3a3da0f1e18b854250"
"""Of all the fingerprints in `reaching.py`. Users' tables need a rebuild if one of them changes."""

EVENTS = """
from dataclasses import dataclass
from typing import ClassVar
import gapless

@dataclass
class Address:
    town: str
    def label(self): return self.town + "!"

class Base(gapless.Event):
    def fee(self): return 1

class Paid(Base, log="plain"):
    RATE: ClassVar[int] = 2
    cents: int
    to: Address
    @property
    def gross(self): return self.cents * self.RATE + self.fee()
    def unused(self): return 3
"""
FOLD = """
import logging
from dataclasses import dataclass
import gapless

log = logging.getLogger("shop")
CACHE, event, OTHER = {}, "unrelated", 4

class Settings:
    rate = 0

SETTINGS = Settings()
SETTINGS.rate, SETTINGS.host = 5, "here"

@dataclass
class State:
    n: int

@gapless.fold("plain")
def fold(state: State | None, event: gapless.Event) -> State:
    '''Says something.'''
    log.info(event.to.label())
    return State(CACHE.setdefault(event.gross, SETTINGS.rate))

@gapless.projection("plain")
def other(events):
    log.info("other")
    return events.select("cents")
"""


def fingerprints(root):
    found = reaching.definitions_in(root)
    assert not found.bad
    return {name: each.fingerprint for name, each in found.good.items()}


def printed(python, folder, seed, *paths):
    paths = (Path(gapless.__file__).parents[1], *paths)
    settings = {"PYTHONHASHSEED": str(seed), "PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [python, reaching.__file__, folder]
    return json.loads(subprocess.check_output(command, env=os.environ | settings))


def assert_is_pinned_and_knows_the_release(found):
    assert digest(*sorted(found["current"].items())) == PINNED
    for name, by_python in RELEASED.items():
        assert set(by_python.values()) <= set(found["former"][name]), name


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fingerprints(reaching.write(tmp_path_factory.mktemp("original")))


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    return fingerprints(reaching.write(tmp_path_factory.mktemp("edited"), edited=True))


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "projections").mkdir()
    (tmp_path / "events.py").write_text(EVENTS)
    (tmp_path / "projections" / "folds.py").write_text(FOLD)
    return tmp_path


@pytest.mark.parametrize("case", CASES)
def test_an_edit_is_noticed_in_a_fold_and_in_an_upcaster(original, edited, case):
    for name in (f"fold_by_{case}", f"sql_by_{case}"):
        assert original[name] != edited[name]
    assert (original["plain"], original["frame"]) == (edited["plain"], edited["frame"])


def test_comments_formatting_and_unrelated_code_do_not_count(original, tmp_path):
    for file in reaching.write(tmp_path).rglob("*.py"):
        text = file.read_text("utf-8")
        text = text if "f_strings" in file.name else ast.unparse(ast.parse(text))
        text = re.sub(r"(?m)^( *)(def .*:)$", '\\1\\2  # why\n\n\\1    """What."""', text)
        # Code that looks names up as it runs could find any function.
        is_searched = file.stem in (
            "by_globals",
            "by_whole_module_rules",
            "by_import_by_call_rates",
        )
        file.write_text(
            f"# A comment\n{text}\n" + "def unrelated(): pass\n" * (not is_searched), "utf-8"
        )
    assert fingerprints(tmp_path) == original


@pytest.mark.parametrize(
    ("before", "after", "counts"),
    [
        ("self.cents *", "self.cents +", True),
        ("[int] = 2", "[int] = 3", True),
        ("return 1", "return 2", True),
        ('+ "!"', '+ "?"', True),
        ('5, "here"', '6, "here"', True),
        ("return 3", "return 4", False),
        ('5, "here"', '5, "there"', False),
        ('info("other")', 'info("another")', False),
        ('"unrelated", 4', '"shadowed", 5', False),
    ],
)
def test_of_events_and_instances_what_is_used_counts(shop, before, after, counts):
    first = fingerprints(shop)["fold"]
    for file in shop.rglob("*.py"):
        file.write_text(file.read_text().replace(before, after))
    assert before in EVENTS + FOLD
    assert (fingerprints(shop)["fold"] != first) == counts


def test_a_cache_that_fills_as_the_code_runs_is_no_edit(shop):
    first = fingerprints(shop)
    code.module(shop, "projections.folds").CACHE[1] = 2
    assert fingerprints(shop) == first


def test_a_module_that_a_function_imports_is_watched_and_shipped(tmp_path):
    first = fingerprints(reaching.write(tmp_path, {"inner_import": CASES["inner_import"]}))
    file = tmp_path / "by_inner_import_shop" / "tax.py"
    assert file in dict(definitions.version(tmp_path))
    fold = reaching.definitions_in(tmp_path).get("fold_by_inner_import")
    assert "by_inner_import_shop/tax.py" in dict(fold.plan.address.shipment.files)
    file.write_text("RATE = 9\n")
    assert fingerprints(tmp_path)["fold_by_inner_import"] != first["fold_by_inner_import"]


def test_a_column_that_only_reached_code_names_is_given_to_the_function(tmp_path):
    (reaching.write(tmp_path, {}) / "projections" / "frame.py").write_text(
        "import gapless\nPICK = {'a': lambda: 'cents'}\n@gapless.projection('plain')\n"
        "def frame(events): return events.select(PICK['a']())\n"
    )
    assert reaching.definitions_in(tmp_path).get("frame").plan.columns == {"plain": ["cents"]}


def test_a_column_that_a_librarys_constant_names_is_given_to_the_function(tmp_path, monkeypatch):
    (library := tmp_path / "site-packages").mkdir()
    (library / "shop_columns.py").write_text("WANTED = ['note']")
    monkeypatch.syspath_prepend(library)
    (reaching.write(tmp_path, {}) / "projections" / "frame.py").write_text(
        "import gapless\nfrom shop_columns import WANTED\n@gapless.projection('plain')\n"
        "def frame(events): return events.select(WANTED)\n"
    )
    assert reaching.definitions_in(tmp_path).get("frame").plan.columns == {"plain": ["note"]}


def test_a_function_without_source_is_refused(tmp_path):
    (reaching.write(tmp_path, {}) / "projections" / "frame.py").write_text(
        "import gapless\nexec('def frame(events): return events')\n"
        "gapless.projection('plain')(frame)\n"
    )
    with pytest.raises(InvalidInput, match="source of frame cannot be read"):
        reaching.definitions_in(tmp_path).get("frame")


def test_every_process_in_every_folder_gives_the_pinned_values(tmp_path):
    found = printed(sys.executable, tmp_path / "a", 1)
    assert printed(sys.executable, tmp_path / "my-packages" / "b", 2)["current"] == found["current"]
    assert_is_pinned_and_knows_the_release(found)
    assert {found["current"]["plain"]} == set(RELEASED["plain"].values())


@pytest.mark.extended
@pytest.mark.parametrize("python", ["python3.11", "python3.12", "python3.13", "python3.14"])
def test_every_supported_python_gives_the_pinned_values(tmp_path, python):
    """It takes each from the `PATH`, or else from pyenv."""
    number = python.removeprefix("python")
    others = sorted(Path.home().glob(f".pyenv/versions/{number}.*/bin/python"))
    for program in filter(None, [shutil.which(python), *others]):
        if subprocess.run([program, "-V"], capture_output=True, check=False).returncode == 0:
            break
    else:
        pytest.skip(f"There is no {python}.")
    library = tmp_path / "site-packages"
    names = ("chardet", "msgspec", "sqlglot", "tomli-w", "xxhash")
    needed = [f"{name}=={version(name)}" for name in names]
    options = ["--quiet", "--no-compile", "--only-binary", ":all:", "--python-version", number]
    install = [sys.executable, "-m", "pip", "install", *options, "--target", library]
    subprocess.run([*install, *needed], check=True)
    assert_is_pinned_and_knows_the_release(printed(program, tmp_path / "a", 3, library))


def test_the_releases_stream_snapshots_are_used_until_any_reached_code_is_edited(tmp_path):
    def balance(stream, edited):
        reaching.write(tmp_path, {"dict": CASES["dict"]}, edited)
        code.refresh(tmp_path)
        evolve = code.module(tmp_path, "projections.by_dict").fold_by_dict
        with closing(gapless.open(tmp_path)) as project:
            return project.log("plain").load(stream, evolve, snapshot_after=9)[0].n

    (reaching.write(tmp_path, {}) / "gapless.toml").write_text("")
    with closing(gapless.open(tmp_path)) as project:
        for stream in "ab":
            project.log("plain").append(stream, code.events(tmp_path).Paid(cents=1))
            [last] = project.store.read_stream("plain", stream, 0)
            note = {
                "fingerprint": "60899c0eae6640f6f7ba35171021eeb8",  # as release 0.1 saved it
                "version": 1,
                "partition": last.partition,
                "head": {"position": last.position, "checksum": last.checksum},
                "state": '{"n":100}',
            }
            project.store.notes.put(f"snapshot plain {stream}", "fold_by_dict", json.dumps(note))
    assert [balance("a", edited=False), balance("a", edited=False)] == [100, 100]
    assert [balance("a", edited=True), balance("b", edited=True)] == [2, 2]
