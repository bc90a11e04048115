import pytest

from gapless.core.jvm import jars
from gapless.core.jvm.class_archive import ClassArchive


@pytest.mark.server
def test_a_start_removes_the_drafts_of_killed_processes_and_keeps_the_archive(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache = jars.cache()
    cache.mkdir()
    archive = ClassArchive("spark", [])
    for process in (1, 2, 3):
        (cache / f"spark-{process}.draft").write_text(f"classes of {process}")
    archive.keep(cache / "spark-1.draft")

    options = archive.options(cache / "spark-4.draft")

    [left] = cache.iterdir()
    assert left.read_text() == "classes of 1"
    assert f"-XX:SharedArchiveFile={left}" in options
