"""Runs one hostile case, in a process whose memory and processor time are capped.

A cap kills the process or raises `MemoryError`, so only a refusal in time gives a message.
"""

import multiprocessing
import os
import resource
from collections.abc import Callable
from multiprocessing.connection import Connection

import psutil

from gapless.errors import InvalidInput, Rejected

MEMORY_BYTES, CPU_SECONDS = 600_000_000, 10

# A fresh server, since forking pytest would copy its threads' locks. It imports once for all.
_PROCESSES = multiprocessing.get_context("forkserver")
_LOADED_LATE = ["pandas", "gapless.connectors.importer.readers.parquet", "sqlglot.dialects.spark"]
_PROCESSES.set_forkserver_preload(["tests.core.limits.cases", *_LOADED_LATE])


def outcome(case: Callable[..., object], *arguments: object) -> str:
    """The refusal's message, or else what happened instead."""
    ours, theirs = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_run, args=(theirs, case, arguments))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        process.join()
        return f"died with status {process.exitcode}"
    finally:
        ours.close()
        process.kill()
        process.join()


def _run(pipe: Connection, case: Callable[..., object], arguments: tuple[object, ...]) -> None:
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # the others reserve a gigabyte at once
    memory = psutil.Process().memory_info().vms + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        case(*arguments)
        pipe.send("accepted")
    except (InvalidInput, Rejected) as error:
        pipe.send(f"refused: {error}")
    except Exception as error:
        pipe.send(f"crashed with {type(error).__name__}")
