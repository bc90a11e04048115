import os
from importlib.metadata import version

import pytest

from gapless.core.jvm import spark_home
from gapless.errors import GaplessError

OURS = version("pyspark")


@pytest.mark.parametrize(
    ("installed", "is_submitted", "is_kept"),
    [(OURS, False, True), ("3.5.1", False, False), (None, False, False), (None, True, True)],
)
def test_only_a_spark_home_of_our_version_is_launched(
    tmp_path, monkeypatch, caplog, installed, is_submitted, is_kept
):
    if installed:
        (tmp_path / "jars").mkdir()
        (tmp_path / "jars" / f"spark-core_2.13-{installed}.jar").touch()
    if is_submitted:
        monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    spark_home.choose(OURS)
    assert ("SPARK_HOME" in os.environ) == is_kept
    assert (f"SPARK_HOME is {tmp_path}" in caplog.text) != is_kept


def test_the_pyspark_of_another_spark_is_named():
    with pytest.raises(GaplessError, match=rf"PySpark 3\.5\.1, and Gapless needs {OURS}"):
        spark_home.choose("3.5.1")
