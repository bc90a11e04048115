"""Saving a file that others read."""

import os

import pytest

from gapless.core.formats import files


def test_a_file_is_replaced_and_keeps_its_permissions(tmp_path):
    files.save(file := tmp_path / "file", b"old")
    file.chmod(0o640)
    files.save(file, b"new")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new", 0o640)
    assert list(tmp_path.iterdir()) == [file]


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    files.save(file := tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.save(file, b"new")
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], b"old")
