"""The plugin that keeps servers out of `make quick`, in a pytest run of its own."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import subprocess, sys
import pytest

JAVA = "import os; os.system(os.environ['JAVA_HOME'] + '/bin/java')"

@pytest.fixture(scope="session")
def jvm(): ...

@pytest.fixture
def broker(jvm): ...

def test_plain(): ...

def test_hidden_fixture(request):
    request.getfixturevalue("broker")

def test_hidden_program(tmp_path):
    (tmp_path / "initdb").symlink_to(sys.executable)
    subprocess.run([tmp_path / "initdb", "--version"])

def test_hidden_in_a_child():
    subprocess.run([sys.executable, "-c", JAVA])

def test_by_fixture(broker): ...

@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_by_parameter(kind): ...
"""


def outcomes(folder, *options):
    (folder / "test_it.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.tiers", "-rA", "--tb=no", *options]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    lines = [line.split(" ", 2) for line in done.stdout.splitlines()]
    return {
        words[1].removeprefix("test_it.py::test_"): "".join(words[2:]).partition(".")[0]
        for words in lines
        if words[0] in ("PASSED", "FAILED", "ERROR")
    }


def test_a_quick_test_that_starts_a_server_fails_and_spoils_no_other(tmp_path):
    assert outcomes(tmp_path) == {
        "plain": "",
        "hidden_fixture": "- Failed: A quick test asked for jvm",
        "hidden_program": "- Failed: A quick test started initdb",
        "hidden_in_a_child": "- Failed: A quick test started Java",
        "by_fixture": "",
        "by_parameter[sqlite]": "",
        "by_parameter[postgres]": "",
    }


def test_a_fixture_or_a_parameter_marks_a_test_as_needing_a_server(tmp_path):
    assert set(outcomes(tmp_path, "-m", "server")) == {"by_fixture", "by_parameter[postgres]"}
