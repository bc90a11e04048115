"""The identities of a store and its logs. Each record on Kafka carries that of its log.

A store's identity is random. A log's is derived from it and the log's name, so a log that is made
again after a restore still knows its own records. Dropping a log gives its name a random one.
"""

from hashlib import sha256
from secrets import token_hex

import msgspec

from gapless.core import formats
from gapless.core.notes import Notes

FORMAT = 1
_KIND, _STORE = "identity", ""


class Identity(msgspec.Struct, frozen=True):
    id: str = ""
    """Sixteen hexadecimal digits. A log has none until a relay has run for it."""
    topic: str = ""
    """The cluster id and the name of the topic that was found to be this log's."""
    format: int = FORMAT


def of_store(notes: Notes) -> str:
    """The store's identity, which the first call creates."""
    while not (known := load(notes, _STORE)).id:
        notes.swap(_KIND, _STORE, None, formats.encode(Identity(token_hex(8))))
    return known.id


def load(notes: Notes, log: str) -> Identity:
    note = notes.get(_KIND, log)
    what = f"The identity of {log or 'the store'}"
    return formats.decode(what, note.text, Identity, FORMAT) if note else Identity()


def derive(seed: str, log: str) -> str:
    """The seed is the store's identity, or the id of a topic that begins in format 1."""
    return sha256(f"{seed} {log}".encode()).hexdigest()[:16]


def create(notes: Notes, log: str, id: str, topic: str = "") -> Identity:
    """Give a log its identity. Of two processes that do so at once, the first wins."""
    notes.swap(_KIND, log, None, formats.encode(Identity(id, topic)))
    return load(notes, log)


def save(notes: Notes, log: str, identity: Identity) -> None:
    notes.put(_KIND, log, formats.encode(identity))
