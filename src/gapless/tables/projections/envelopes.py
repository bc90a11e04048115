"""What a foreign topic's envelope means for a projection that reads it, or its ingested log."""

from dataclasses import replace

from gapless.errors import InvalidInput
from gapless.schema.decoding import Decoder
from gapless.tables.projections.topic_decoder import ForeignColumns, IngestedChanges
from gapless.tables.projections.views import View


def enveloped(view: View, decoder: Decoder | None, is_fold: bool) -> View:
    if not isinstance(decoder, ForeignColumns | IngestedChanges):
        return view
    settings, section = decoder.settings, f"[topics.{decoder.name}]"
    if settings.envelope == "array" and (view.is_latest or view.dedupe or is_fold):
        raise InvalidInput(
            f"The rows of one record of {decoder.name} have no order, which a fold, latest and "
            f"dedupe_by need. Set ingest_into in {section}, and read that log."
        )
    if settings.envelope != "debezium":
        return view
    if view.is_latest and settings.tombstones != "delete":
        raise InvalidInput(
            f'{view.name} needs changes that have a key, and tombstones = "delete" in {section}. '
            "If the table has no primary key, add one, or set the connector's message.key.columns."
        )
    return replace(view, changes="topic" if isinstance(decoder, ForeignColumns) else "log")
