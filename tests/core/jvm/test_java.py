import pytest

from gapless.core.jvm import java
from gapless.errors import GaplessError


@pytest.fixture(autouse=True)
def no_java(monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def install(home, answer):
    program = home / "bin" / "java"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\necho '{answer}' >&2\n")
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("version", ["17.0.15", "21", "25-ea"])
def test_java_is_found_on_the_path(tmp_path, version):
    program = install(tmp_path, f'Picked up JAVA_TOOL_OPTIONS: -Xss1m\nopenjdk version "{version}"')
    assert java.find() == program


def test_java_home_comes_before_the_path(tmp_path, monkeypatch):
    install(tmp_path, 'openjdk version "17"')
    chosen = install(tmp_path / "my jdk", 'openjdk version "21"')
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "my jdk"))
    assert java.find() == chosen


def test_a_java_home_without_java_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(GaplessError, match=r"JAVA_HOME is .*no bin/java"):
        java.find()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ('java version "1.8.0_392"', "is Java 8, too old"),
        ('openjdk version "11.0.2"', "is Java 11, too old"),
        ("Unable to locate a Java Runtime.", "does not run"),
    ],
)
def test_an_unfit_java_is_refused_with_cause_and_cure(tmp_path, answer, cause):
    install(tmp_path, answer)
    with pytest.raises(GaplessError, match=f"{cause}.*Install Java 17"):
        java.find()


def test_a_shim_leads_to_the_java_behind_it(tmp_path):
    real = install(tmp_path / "my jdk", 'openjdk version "21"')
    install(tmp_path, f'Settings:\n    java.home = {tmp_path}/my jdk\nopenjdk version "21"')
    assert java.find() == real
