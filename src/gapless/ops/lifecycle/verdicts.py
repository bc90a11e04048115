"""Takes a dropped part out of the last audit, so that a namesake does not inherit its verdict."""

from decimal import Decimal

import msgspec

from gapless.core.notes import Notes

_NOTE = ("audit", "last")
_LISTS = {"log": ("topics", "log"), "table": ("models", "name"), "source": ("sources", "name")}


def forget(notes: Notes, kind: str, name: str) -> None:
    while note := notes.get(*_NOTE):
        stored = msgspec.json.Decoder(float_hook=Decimal).decode(note.text)
        before, ages = stored.get("ages", {}), {}
        if name not in (part[_LISTS[kind][1]] for part in stored.get(_LISTS[kind][0], ())):
            return
        for own, (parts, key) in _LISTS.items():
            stored[parts] = [p for p in stored.get(parts, ()) if (own, p[key]) != (kind, name)]
            for subject in (f"{own} {part[key]}" for part in stored[parts]):
                ages[subject] = float(before.get(subject, 0)) + note.age
        text = msgspec.json.Encoder(decimal_format="number").encode(stored | {"ages": ages})
        if notes.swap(*_NOTE, note, text.decode()):
            return
