"""Runs `gapless`, and signals itself at an aimed moment. Random kills rarely hit a commit.

AIM is `SIGNAL before|after PATTERN`. The moment is the first commit, of a transaction or a lone
statement, that includes SQL which matches. PUBLISH stands for Kafka's acknowledgement, and ROUND
for the moment when a round is computed and has taken no lock yet.
With PYSPARK_GATEWAY_PORT it borrows the test's Spark, which saves starting a JVM for each kill.
"""

import os
import re
import signal
import threading

from gapless.cli.main import main
from gapless.database import Database
from gapless.models.models import Models
from gapless.topic.log_topic import LogTopic


def aim(signal_name, when, pattern):
    execute, publish, committing = Database.execute, LogTopic.publish, Models.committing
    thread, fired = threading.local(), []

    def around(action):
        is_first = not fired
        fired.append(True)
        if is_first and when == "before":
            signal.raise_signal(signal.Signals[signal_name])
        result = action()
        if is_first and when == "after":
            signal.raise_signal(signal.Signals[signal_name])
        return result

    def aimed_execute(self, sql, *parameters):
        if sql.startswith("BEGIN"):
            thread.statements = []
        statements = getattr(thread, "statements", None)
        if statements is not None:
            statements.append(sql)
        if sql in ("COMMIT", "ROLLBACK"):
            thread.statements = None
        committed = [sql] if statements is None else statements if sql == "COMMIT" else []
        if any(re.search(pattern, each) for each in committed):
            return around(lambda: execute(self, sql, *parameters))
        return execute(self, sql, *parameters)

    Database.execute = aimed_execute
    if pattern == "ROUND":
        Models.committing = lambda *a, **k: around(lambda: committing(*a, **k))
    if re.search(pattern, "PUBLISH"):
        LogTopic.publish = lambda *arguments: around(lambda: publish(*arguments))


def borrow_spark():
    from pyspark import SparkContext

    SparkContext._ensure_initialized()
    jvm = SparkContext._jvm
    SparkContext(
        jsc=jvm.JavaSparkContext(jvm.org.apache.spark.SparkContext.getOrCreate()),
        master="local",
        appName="borrowed",
    )


if __name__ == "__main__":
    if os.environ["AIM"]:
        aim(*os.environ["AIM"].split(" ", 2))
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        borrow_spark()
    main()
