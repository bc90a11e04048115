"""What a team would write in Flink SQL, with the settings that its docs advise for throughput.

It runs in Flink's own environment. For each JDBC URL on its input it runs the job in the same JVM,
and prints how many seconds the job ran, which leaves out planning and starting the cluster.
"""

import os
import sys
from pathlib import Path

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

_SETTINGS = {
    "parallelism.default": str(os.cpu_count()),
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "execution.checkpointing.interval": "1 min",
    "execution.checkpointing.dir": Path("checkpoints").resolve().as_uri(),
    "restart-strategy.type": "none",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "5 s",
    "table.exec.mini-batch.size": "5000",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    **dict.fromkeys(
        ("rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"), "127.0.0.1"
    ),
}
_SOURCE = """CREATE TABLE {name} (id STRING, {columns}, PRIMARY KEY (id) NOT ENFORCED) WITH (
    'connector' = 'upsert-kafka', 'topic' = '{name}', 'scan.bounded.mode' = 'latest-offset',
    'key.format' = 'raw', 'value.format' = 'json', 'value.fields-include' = 'EXCEPT_KEY',
    'properties.bootstrap.servers' = '{bootstrap}', 'properties.max.poll.records' = '10000',
    'properties.receive.buffer.bytes' = '-1', 'properties.fetch.max.wait.ms' = '10')"""
_SINK = """CREATE TABLE exposure (country STRING, total BIGINT, PRIMARY KEY (country) NOT ENFORCED)
WITH ('connector' = 'jdbc', 'url' = '{url}?reWriteBatchedInserts=true', 'table-name' = 'exposure',
    'username' = 'postgres', 'password' = 'none', 'sink.buffer-flush.max-rows' = '10000')"""
_INSERT = """INSERT INTO exposure SELECT c.country, sum(o.total)
FROM orders o JOIN customers c ON c.id = o.customer GROUP BY c.country"""


def run(bootstrap: str, url: str) -> float:
    settings = Configuration()
    for key, value in _SETTINGS.items():
        settings.set_string(key, value)
    builder = EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(settings)
    flink = TableEnvironment.create(builder.build())
    logs = {"orders": "customer STRING, total BIGINT", "customers": "country STRING"}
    for name, columns in logs.items():
        flink.execute_sql(_SOURCE.format(name=name, columns=columns, bootstrap=bootstrap))
    flink.execute_sql(_SINK.format(url=url))
    job = flink.execute_sql(_INSERT).get_job_client()
    return job.get_job_execution_result().result().get_net_runtime() / 1000


if __name__ == "__main__":
    for line in sys.stdin:
        print("seconds", run(sys.argv[1], line.strip()), flush=True)
