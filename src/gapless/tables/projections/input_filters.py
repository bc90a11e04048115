"""Chooses the input filters of a plan over foreign topics, from the topics' settings."""

from collections.abc import Mapping

from gapless.core.settings import ProjectionSettings
from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.decoding import Decoder
from gapless.schema.types import ArrayType, Columns, Scalar, StructType, Type
from gapless.tables.projections.filters.deduplicated import Deduplicated
from gapless.tables.projections.filters.latest import Latest, key_column
from gapless.tables.projections.plan import Plan
from gapless.tables.projections.topic_decoder import ForeignColumns


def with_input_filters(
    plan: Plan, decoders: Mapping[str, Decoder], settings: ProjectionSettings
) -> Plan:
    """The plan, wrapped in the input filters that its topics' settings ask for."""
    for topic in (each for each in decoders.values() if isinstance(each, ForeignColumns)):
        if by := topic.settings.dedupe_by:
            window = int(topic.settings.dedupe_window * 1_000_000)
            plan = Deduplicated(plan, topic.name, field_of(topic.columns, by), window)
        elif topic.settings.tombstones == "delete":
            is_whole = settings.recompute_every is not None
            plan = Latest(plan, topic.name, "" if is_whole else key_column(plan, topic, settings))
    return plan


def field_of(columns: Columns, path: str) -> tuple[str, ...]:
    """The names that lead to the field that `dedupe_by` means."""
    of: Type = StructType(columns | {"_stream": Scalar.STRING})
    names = (path,) if path in columns else tuple(path.split("."))
    for name in names:
        fields = of.fields if isinstance(of, StructType) else {}
        if name not in fields:
            raise InvalidInput(f"dedupe_by names no field {name!r}. {did_you_mean(name, fields)}")
        of = fields[name]
    if isinstance(of, ArrayType | StructType):
        raise InvalidInput(f"dedupe_by names {path!r}, a list or a record. Choose a plain field.")
    return names
