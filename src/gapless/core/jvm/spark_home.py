"""Makes sure that the Spark which starts is the one that the pinned connectors were built for."""

import logging
import os
from pathlib import Path

from gapless.core.jvm import jars
from gapless.errors import GaplessError

_log = logging.getLogger(__name__)


def choose(pyspark_version: str) -> None:
    """Keeps a SPARK_HOME of PySpark's version, for its settings and jars, and unsets any other."""
    connector = next(jar for jar in jars.pinned("spark") if jar.name.startswith("spark-sql-kafka"))
    needed = connector.coordinates.rpartition(":")[2]
    if pyspark_version.split(".")[:2] != needed.split(".")[:2]:
        raise GaplessError(
            f"Python has imported PySpark {pyspark_version}, and Gapless needs {needed}. Take the "
            "other Spark out of PYTHONPATH, or use the spark-submit that Gapless installed."
        )
    home = os.environ.get("SPARK_HOME")
    if home is None or "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM
        return
    release = pyspark_version.partition("+")[0]
    if not any(Path(home, "jars").glob(f"spark-core_*-{release}*.jar")):
        _log.warning(
            "SPARK_HOME is %s, which is not Spark %s. PySpark's own Spark is used, without the "
            "settings and jars in that folder. Unset SPARK_HOME.",
            home,
            release,
        )
        del os.environ["SPARK_HOME"]
