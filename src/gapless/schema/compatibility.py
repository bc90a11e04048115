"""Checks schema compatibility: what a minor version may change, and who can read a version."""

from collections.abc import Iterator, Mapping

from gapless.schema.catalog import Catalog, Reads
from gapless.schema.fields import LIST, MAP, SET, UNION, Field, Fields
from gapless.schema.versions import Schema


def breaks(old: Schema, new: Schema) -> list[str]:
    """Returns the breaking changes between two versions. A minor change has none."""
    if old.encoding != new.encoding:
        return [f"the encoding went from {old.encoding} to {new.encoding}"]
    return list(_breaks(old.fields, new.fields, new.encoding, ""))


def blockers(events: Catalog, readers: Mapping[str, Reads]) -> dict[str, list[str]]:
    """Returns, for each reader, the newest versions that it cannot read or would pass over."""
    found = {reader: list(_unread(events, reads)) for reader, reads in readers.items()}
    return {reader: unread for reader, unread in found.items() if unread}


def _unread(events: Catalog, reads: Reads) -> Iterator[str]:
    # A reader that still takes a replaced type would pass over its successors without a word.
    retired = sorted(reads.majors.keys() - events.newest.keys() - set(reads.replaces))
    for name, kind in events.newest.items():
        major = kind.version.major
        replaced = [old for old in retired if name in events.successors.get(old, ())]
        if major not in reads.majors.get(name, () if reads.needs_all or replaced else (major,)):
            yield f"{name} {major}.x" + (f" (formerly {', '.join(replaced)})" if replaced else "")


def _breaks(old: Fields, new: Fields, encoding: str, path: str) -> Iterator[str]:
    before, after = ({field.name: field for field in fields} for fields in (old, new))
    yield from (f"{path}{name} was removed" for name in before if name not in after)
    for name, field in after.items():
        if name in before:
            yield from _changes(before[name], field, encoding, path + name)
        elif field.required:
            yield f"{path}{name} was added without a default"
        elif path and encoding == "avro":
            yield f"{path}{name} was added to a nested record, which Avro cannot pass over"
    kept = [name for name in before if name in after]
    if encoding != "json" and list(after)[: len(kept)] != kept:
        yield f"fields {f'of {path[:-1]} ' if path else ''}moved, and new ones must come last"


def _changes(old: Field, new: Field, encoding: str, name: str) -> Iterator[str]:
    if _spelled(old) != _spelled(new):
        yield f"{name} went from {_spelled(old)} to {_spelled(new)}"
    elif (old.required, old.default) != (new.required, new.default):
        yield f"the default of {name} changed"
    else:
        yield from _breaks(old.fields, new.fields, encoding, f"{name}.")


def _spelled(field: Field) -> str:
    choices = [branch.name for branch in field.fields] if field.type == UNION else field.choices
    of = f"one of {'/'.join(choices)}" if choices else field.type
    if field.type == "bigint" and choices:
        of = f"the integer {of}"
    elif field.type in (LIST, SET, MAP):
        of = f"{field.type} of ({', '.join(map(_spelled, field.fields))})"
    return f"list of {of}" if field.repeated else f"{of} or None" if field.nullable else of
