"""A BigQuery emulator on loopback."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from gapless.core import ports
from tests.servers import eventually, missing

PROGRAMS = Path(__file__).resolve().parents[3] / ".venv" / "bigquery-emulator" / "bin"
START = """
import pathlib, duckdb, duckdb_extension_spatial as package
from bqemulator.cli import main

[extension] = pathlib.Path(package.__file__).parent.rglob("*.duckdb_extension")
duckdb.install_extension(str(extension))
main()
"""


@contextmanager
def emulator(home):
    if not (PROGRAMS / "bqemulator").exists():
        missing("The BigQuery emulator is not installed. `make test` installs it.")
    rest, grpc = ports.pick(2)
    command = [PROGRAMS / "python", "-c", START, "start", "--log-level", "error"]
    command += ["--rest-host", ports.HOST, "--rest-port", str(rest)]
    command += ["--grpc-host", ports.HOST, "--grpc-port", str(grpc)]
    environment = os.environ | {"HOME": str(home), "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false"}
    environment["TMPDIR"] = str(home)  # its folder for uploads has one name for all users
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
    try:
        eventually(lambda: process.poll() is not None or not ports.is_free(rest))
        assert process.poll() is None, (home / "log").read_text()
        yield f"http://{ports.HOST}:{rest}"
    finally:
        process.kill()
        process.wait()
