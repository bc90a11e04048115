"""Reads Gapless's replication slots in the sources' databases, also those that nobody uses."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from gapless.core.database import connect
from gapless.core.settings.sources import SourceSettings
from gapless.errors import GaplessError
from gapless.ops.doctor.facts import Outage, SlotFacts


def of_sources(sources: Mapping[str, SourceSettings]) -> list[SlotFacts | Outage]:
    found: dict[str, SlotFacts | Outage] = {}
    by_url = {each.url: name for name, each in sources.items() if each.url.startswith("postgres")}
    for url, name in by_url.items():
        try:
            found |= {slot.subject: slot for slot in _slots(url)}
        except GaplessError as error:
            if any(each.capture for each in sources.values() if each.url == url):
                found[name] = Outage(f"[sources.{name}]", str(error))
    return list(found.values())


def _slots(url: str) -> Iterator[SlotFacts]:
    from gapless.connectors.sources.wal.slot import slots_of

    with closing(connect(url)) as database:
        for name, _, retained, is_active, is_lost in slots_of(database):
            is_bounded = database.rows("SHOW max_slot_wal_keep_size") != [("-1",)]
            subject = f"the slot {name} in {database}"
            yield SlotFacts(subject, name, retained or 0, is_active, bool(is_lost), is_bounded)
