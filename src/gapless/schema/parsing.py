"""Parses the Avro and Protobuf payloads of event classes inside the JVM, with Spark's functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from gapless.schema.decoding import text
from gapless.schema.routing import Route
from gapless.schema.versions import Schema

if TYPE_CHECKING:
    from pyspark.sql import Column

# Spark reads a bad record as all nulls, which a good one may be too. This extra field takes no
# bytes on the wire, and is null only in a bad one.
WHOLE = "gapless_whole"
_LAST_FIELD_NUMBER = 2**29 - 1
_MINOR = "try_cast(substring_index(schema_version, '.', -1) AS int)"


def in_jvm(route: Route) -> Column:
    """Returns a struct of the writer's fields and `WHOLE`, for the events of this route."""
    from pyspark.sql.functions import expr

    (name, major), minors = route.key, route.minors
    is_taken = (
        f"type = {text(name)} AND content_type = {text(route.content_type)} AND "
        f"schema_version LIKE '{major}.%' AND {_MINOR} BETWEEN {minors[0]} AND {minors[-1]}"
    )
    return parsed(expr(f"IF({is_taken}, payload, NULL)"), route.writer)


def parsed(payload: Column, writer: Schema) -> Column:
    return (_from_avro if writer.encoding == "avro" else _from_protobuf)(payload, writer)


def _from_avro(payload: Column, writer: Schema) -> Column:
    from pyspark.sql.avro.functions import from_avro

    from gapless.schema.encodings import avro

    record = avro.definition(writer)
    record["fields"].append({"name": WHOLE, "type": {"type": "fixed", "name": WHOLE, "size": 0}})
    return from_avro(payload, msgspec.json.encode(record).decode(), {"mode": "PERMISSIVE"})


def _from_protobuf(payload: Column, writer: Schema) -> Column:
    from pyspark.sql.protobuf.functions import from_protobuf

    from gapless.schema.encodings import protobuf

    files = protobuf.descriptors(writer)
    marker = files.file[-1].message_type[0].field.add(name=WHOLE, number=_LAST_FIELD_NUMBER)
    marker.type, marker.label = marker.TYPE_BOOL, marker.LABEL_OPTIONAL
    return from_protobuf(
        payload,
        writer.title,
        binaryDescriptorSet=files.SerializeToString(),
        options={"mode": "PERMISSIVE", "emit.default.values": "true"},
    )
