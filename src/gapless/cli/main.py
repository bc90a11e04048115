"""The entry point: it loads the commands, and turns errors and signals into exit statuses."""

import importlib
import logging
import pkgutil
import signal
import sys

import typer

from gapless.cli import commands
from gapless.cli.app import app, err
from gapless.core.telemetry.logs import LoggedStream
from gapless.errors import GaplessError, InvalidInput
from gapless.tables.spark import jvm

_log = logging.getLogger("gapless.cli")
_VALID_ANYWHERE = ("--verbose", "--json-logs")


def application() -> typer.Typer:
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")
    return app


def main() -> None:
    # These unwind as Ctrl-C does, so that whatever a command started is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    arguments = sorted(sys.argv[1:], key=lambda word: word not in _VALID_ANYWHERE)
    try:
        application()(arguments, prog_name="gapless")
    except (GaplessError, OSError) as error:
        _log.debug("The error in full:", exc_info=True)
        if isinstance(err.file, LoggedStream):
            _log.error("%s", error)
        else:
            err.print(f"error: {error}")
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
    finally:
        jvm.stop()
