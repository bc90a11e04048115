import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import gapless
from gapless.cli.main import application
from tests.compatibility import surface

ROOT = Path(__file__).parents[2]
COMMANDS = dict(surface.commands())


def test_the_public_names_are_those_that_are_pinned():
    """A line may be added to surface.txt. One that a release has had must stay."""
    command = [sys.executable, "-m", surface.__name__]  # a process with no test's metrics
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    pinned = Path(__file__).with_name("surface.txt").read_text("utf-8")
    assert printed.stdout.splitlines() == pinned.splitlines()


def test_every_name_and_error_is_in_the_reference():
    page = (ROOT / "docs/reference/api.md").read_text("utf-8")
    errors = re.findall(r"^gapless\.errors\.(\w+)", "\n".join(surface.python()), re.MULTILINE)
    assert errors
    assert [
        name for name in (*gapless.__all__, *errors) if not re.search(rf"\b{name}`", page)
    ] == []


@pytest.mark.parametrize("words", COMMANDS)
def test_a_commands_help_has_an_example_that_it_accepts(words):
    shown = CliRunner().invoke(application(), [*words.split()[1:], "--help"])
    assert "Example: " in shown.output
    example = re.search(rf"{words}\b[^)&]*", COMMANDS[words].epilog)[0]
    name = max((each for each in COMMANDS if f"{example} ".startswith(f"{each} ")), key=len)
    assert not hasattr(COMMANDS[name], "commands"), "The example names no command."
    COMMANDS[name].make_context(name, shlex.split(example.removeprefix(name)))
