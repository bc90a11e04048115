"""Starts the one SparkSession of a process, set up for exact and quiet work."""

import atexit
import logging
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from gapless.core.forks import PerProcess
from gapless.core.jvm import jars, java, spark_home
from gapless.core.jvm.class_archive import ClassArchive
from gapless.core.settings import is_local
from gapless.errors import Denied, GaplessError, InvalidInput, Rejected, Unavailable
from gapless.kafka.java_client import denial
from gapless.tables.spark import forking, heap, jvm
from gapless.tables.spark.jvm import has_died as has_died

_log = logging.getLogger(__name__)
_starting = PerProcess(threading.Lock)
_at_exit = ExitStack()
forking.install()

_RAISED_ON_EXECUTORS = {f"gapless.errors.{e.__name__}": e for e in (Denied, Rejected, Unavailable)}
_EXECUTOR_LOST = ("Checkpoint block", "ExecutorLostFailure", "FetchFailed")

# A table's content depends on these, so they are the same in every run.
_FIXED = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.json.enableExactStringParsing": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.variable.substitute": "false",
}
_DEFAULTS = {
    "spark.app.name": "gapless",
    "spark.driver.memory": "2g",
    "spark.driver.maxResultSize": "0",
    "spark.kafka.consumer.cache.evictorThreadRunInterval": "5s",  # each read has new consumers
    "spark.kafka.consumer.cache.timeout": "5s",
    "spark.kafka.consumer.fetchedData.cache.evictorThreadRunInterval": "5s",
    "spark.kafka.consumer.fetchedData.cache.timeout": "5s",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.redaction.regex": "(?i)secret|password|token|jaas|credential|keystore|access[.]?key",
    "spark.scheduler.mode": "FAIR",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    # Spark sizes what executors read from a database by its list of tasks, so any log looks tiny.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.codegen.cache.maxEntries": "2000",  # a join's batch runs dozens of small plans
    "spark.sql.execution.arrow.localRelationThreshold": "2m",  # which the planner evaluates itself
    "spark.sql.execution.pandas.structHandlingMode": "row",  # or fields of one name are refused
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    # Without Kafka, whose V1 reader turns every record and header into objects and back.
    "spark.sql.sources.useV1SourceList": "avro,csv,json,orc,parquet,text",
    "spark.sql.ui.retainedExecutions": "10",
    "spark.ui.enabled": "false",
    "spark.ui.retainedJobs": "50",
    "spark.ui.retainedStages": "50",
    "spark.ui.showConsoleProgress": "false",
}
_LOCAL = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
}
_NEEDED_EARLY = ("spark.driver.extra", "spark.driver.memory", "spark.jars")
_CLUSTER = {"spark.sql.adaptive.enabled": "true"}  # which fits a shuffle to its size


def start(properties: Mapping[str, str]) -> SparkSession:
    """A session with its own temporary views. The first call's `[spark]` properties hold."""
    with _starting.get():
        jvm.own.get().process = lambda: getattr(SparkContext._gateway, "proc", None)
        if SparkContext._active_spark_context is None:
            _launch(configuration({**properties, **_submitted()}))
        spark = SparkSession.builder.getOrCreate().newSession()
    for key, value in _FIXED.items():  # the program may have started Spark itself
        spark.conf.set(key, value)
    return spark


def stop() -> None:
    """End the JVM and wait for it. The process cannot use Spark afterwards."""
    with _starting.get():
        process = jvm.own.get().process()
        if process is not None and process.poll() is None:
            with suppress(Exception), warnings.catch_warnings(action="ignore"):  # it may be gone
                SparkContext._active_spark_context.stop()  # type: ignore[union-attr]
            process.terminate()
            if process.wait() >= 0:
                _at_exit.close()


def is_cluster() -> bool:
    context = SparkContext._active_spark_context
    return context is not None and not is_local(context.master)


def configuration(properties: Mapping[str, str]) -> dict[str, str]:
    given = {"spark.master" if key == "master" else key: text for key, text in properties.items()}
    for key, value in given.items():
        if _FIXED.get(key, value) != value:
            raise InvalidInput(
                f"[spark] {key} must stay {_FIXED[key]}, or tables would depend on who computed "
                "them. Remove it from gapless.toml."
            )
    master = given.setdefault("spark.master", "local[*,2]")
    return _DEFAULTS | (_LOCAL if is_local(master) else _CLUSTER) | given | _FIXED


@contextmanager
def translating() -> Iterator[None]:
    """Translates Spark's errors, without the Java stack trace. Bad values raise `Rejected`."""
    try:
        yield
    except GaplessError:
        raise
    except Exception as error:
        _raise_interruption(error)
        if not isinstance(error, PySparkException) and "py4j" not in type(error).__module__:
            raise
        raise _translate(error) from error


def _raise_interruption(error: BaseException | None) -> None:
    """Raises a Ctrl-C that a failure in PySpark's clean-up has hidden."""
    while error := error and error.__context__:
        if isinstance(error, KeyboardInterrupt):
            raise error


def _translate(error: Any) -> GaplessError:
    if has_died():
        return GaplessError("Spark's JVM has died. Raise [spark] spark.driver.memory.")
    state, text = "", str(error)
    if isinstance(error, PySparkException):
        state, text = error.getSqlState() or "", getattr(error, "_desc", None) or text
    # Through Py4J an executor's error arrives wrapped: the innermost cause is the real one.
    cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
    while cause is not None:
        if denied := denial(cause.toString()):
            return denied
        if cause.toString().startswith("java.net.SocketTimeoutException"):
            return Unavailable("Spark's connection to a server went silent, and timed out.")
        text = cause.getMessage() or cause.toString()
        if "SQLSTATE: 22" in text or "SQLSTATE: P0" in text:
            state = "22"
            break
        cause = cause.getCause()
    lines = [line for line in text.strip().splitlines() if line.strip()] or ["no details"]
    if "Traceback (most recent call last)" in text:  # Python code on an executor
        line = next(line for line in reversed(lines) if not line[0].isspace())
        kind, _, message = line.partition(": ")
        return _RAISED_ON_EXECUTORS.get(kind, GaplessError)(message or line)
    line = lines[0].partition(" SQLSTATE")[0].partition(" If necessary set")[0]
    if any(sign in str(error) for sign in _EXECUTOR_LOST):
        return Unavailable(f"Spark has lost an executor. {line}")
    if state.startswith(("22", "P0")):
        return Rejected(line)
    return (InvalidInput if state.startswith("42") else GaplessError)(f"Spark: {line}")


def _submitted() -> dict[str, str]:
    """Under spark-submit, the JVM runs already, and its options win over gapless.toml."""
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        return {}
    SparkContext._ensure_initialized()
    given = dict(SparkConf().getAll())
    if "spark-sql-kafka" not in given.get("spark.jars", ""):
        raise InvalidInput('spark-submit needs the connectors: add --jars "$(gapless jars)".')
    return given


def _launch(settings: dict[str, str]) -> None:
    os.environ["JAVA_HOME"] = str(java.find().resolve().parent.parent)
    spark_home.choose(pyspark.__version__)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    verbose = _log.isEnabledFor(logging.DEBUG)
    if not verbose:
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(name).disabled = True
    # Py4J logs the trace of each error that it also raises, partly to the root logger.
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.root.addFilter(lambda record: "py4j" not in record.pathname)
    _log.info("Starting Spark.")
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        if SparkContext._gateway is None:
            SparkContext._ensure_initialized(gateway=_start_jvm(settings, verbose))
        context = SparkContext(conf=SparkConf().setAll(list(settings.items())))
        context.setLogLevel("WARN" if verbose else "OFF")
        # PySpark's own handler calls the JVM on a connection that is in use.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
    except Exception as error:
        _raise_interruption(error)
        if isinstance(error, GaplessError):
            raise
        raise GaplessError(
            "Spark did not start. Check [spark] in gapless.toml; --verbose shows Spark's own words."
        ) from error


def _start_jvm(settings: dict[str, str], verbose: bool) -> Any:
    connectors = jars.fetch("spark")
    _extend(settings, "spark.driver.extraClassPath", os.pathsep, connectors)
    if is_local(settings["spark.master"]):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    else:
        _extend(settings, "spark.jars", ",", [Path(jar).as_uri() for jar in connectors])
    archive = ClassArchive("spark", [Path(pyspark.__file__), *connectors])
    if not archive.exists:
        _log.info("Spark will be slow to exit this once, as it saves its classes for later starts.")
    draft = jars.cache() / f"spark-{os.getpid()}.draft"
    _at_exit.callback(archive.keep, draft)
    atexit.register(stop)
    jvm.own.get().stop = stop
    options = [*heap.options(settings), *(f'"{option}"' for option in archive.options(draft))]
    _extend(settings, "spark.driver.extraJavaOptions", " ", options)
    # Only what the JVM needs in order to start goes on its command line, which anyone can read.
    early = {key: text for key, text in settings.items() if key.startswith(_NEEDED_EARLY)}
    output = sys.__stderr__ if verbose else subprocess.DEVNULL
    return launch_gateway(  # type: ignore[no-untyped-call]
        SparkConf(loadDefaults=False).setAll(list(early.items())),
        # In a session of its own, no signal reaches it before we have stopped using it.
        {"stdout": output, "stderr": output, "start_new_session": True},
    )


def _extend(settings: dict[str, str], key: str, separator: str, items: list[Any]) -> None:
    settings[key] = separator.join(map(str, filter(None, [*items, settings.get(key)])))
