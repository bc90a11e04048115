"""Writes an empty project."""

from pathlib import Path

from gapless.core.settings import FILE_NAME, STATE_FOLDER
from gapless.errors import InvalidInput

_SETTINGS = """\
# Every section is optional. With none, Gapless runs a local Kafka, local Spark and SQLite, and
# keeps them under .gapless/. ${VAR} in a value is read from the environment.

# [store]
# url = "postgresql://gapless:${STORE_PASSWORD}@db.example.com/events"

# [models]
# url = "postgresql://gapless:${MODELS_PASSWORD}@db.example.com/models"

# [kafka]
# "bootstrap.servers" = "kafka-1:9092,kafka-2:9092,kafka-3:9092"

# [spark]
# master = "local[4]"
# "spark.driver.memory" = "4g"

# [logs.sales]
# partitions = 4

# [projections.revenue]
# on_bad_event = "quarantine"
# indexes = [["revenue"]]

# [topics.payments]  # others write it; `gapless inspect payments --save` declares it for you
# format = "json"

# [sources.customers]  # a database's table, as a log
# url = "postgresql://reader:${CRM_PASSWORD}@db.example.com/crm"
# table = "customers"
# poll = "updated_at"
# stream = "id"

# [sinks.lake]  # a log, copied to Delta or BigQuery
# log = "sales"
# url = "delta:///lake/sales"

# [monitoring]  # /metrics, /health and /ready of `gapless run`
# listen = 9464
"""


def init(root: Path) -> None:
    if (root / FILE_NAME).exists():
        raise InvalidInput(f"{root} is a project already. Name another folder.")
    if root.is_file():
        raise InvalidInput(f"{root} is a file. Name a folder.")
    for folder in ("projections", "schemas"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / FILE_NAME).write_text(_SETTINGS, "utf-8")
    ignored = root / ".gitignore"
    with ignored.open("a", encoding="utf-8") as file:
        file.write("\n" * bool(ignored.stat().st_size) + f"{STATE_FOLDER}/\n")
