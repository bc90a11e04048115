"""SQL tables that stay exactly equal to a query over an event log, through Kafka and Spark.

Each name is imported when it is first used, so that a program pays only for what it calls.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gapless import errors as errors

if TYPE_CHECKING:
    from gapless.client.consumer.consumer import Consumer as Consumer
    from gapless.client.consumer.consumer import consumer as consumer
    from gapless.client.consumer.policy import Breaker as Breaker
    from gapless.client.consumer.policy import Retry as Retry
    from gapless.client.consumer.record import Record as Record
    from gapless.client.logs.log import Log as Log
    from gapless.client.logs.project import Project as Project
    from gapless.client.logs.project import open as open
    from gapless.client.producer.producer import Producer as Producer
    from gapless.client.table.table import Table as Table
    from gapless.connectors.sinks.streaming.sink import SqlSink as SqlSink
    from gapless.core.events import Receipt as Receipt
    from gapless.errors import VersionConflict as VersionConflict
    from gapless.ops.erasure.erase import erase as erase
    from gapless.ops.monitoring.server import monitor as monitor
    from gapless.schema.event import Event as Event
    from gapless.schema.event import Recorded as Recorded
    from gapless.schema.fields import digits as digits
    from gapless.tables.projections.python.decorators import fold as fold
    from gapless.tables.projections.python.decorators import projection as projection

_HOMES = {
    "Breaker": "client.consumer.policy",
    "Consumer": "client.consumer.consumer",
    "Event": "schema.event",
    "Log": "client.logs.log",
    "Producer": "client.producer.producer",
    "Project": "client.logs.project",
    "Receipt": "core.events",
    "Record": "client.consumer.record",
    "Recorded": "schema.event",
    "Retry": "client.consumer.policy",
    "SqlSink": "connectors.sinks.streaming.sink",
    "Table": "client.table.table",
    "VersionConflict": "errors",
    "consumer": "client.consumer.consumer",
    "digits": "schema.fields",
    "erase": "ops.erasure.erase",
    "fold": "tables.projections.python.decorators",
    "monitor": "ops.monitoring.server",
    "open": "client.logs.project",
    "projection": "tables.projections.python.decorators",
}

if not TYPE_CHECKING:  # a type checker would accept any name
    __all__ = [*_HOMES, "errors"]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'gapless' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"gapless.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
